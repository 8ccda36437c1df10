"""A small monorepo, whose projects have files of the same names, and git to keep it in."""

import subprocess


def member(project, folder):
    word = folder.rpartition("/")[2]
    project.write(f"{folder}/data.txt", f"{word} data")
    project.write(f"{folder}/rules/_shared.py", f"WORDS = '{word} shared'")
    project.write(f"{folder}/models/layers.py", f"WORDS = '{word} code'")
    project.write(
        f"{folder}/models/net.py",
        f"""
        from models import layers

        def make(out, shared):
            print("making {word}")
            (out / "text").write_text(", ".join([shared, layers.WORDS, open("data.txt").read()]))
        """,
    )
    project.write(
        f"{folder}/rules/main.py",
        """
        from _shared import WORDS
        from modelmake import custom

        custom("net", "models/net.py:make", params={"shared": WORDS})
        """,
    )


def make_monorepo(project):
    """Its targets are "all", which is made from "services/vision/net", and "services/speech/net"."""
    project.write("pyproject.toml", '[tool.modelmake]\nprojects = ["services/*"]\n')
    project.write("services/docs/index.md", "not a project")
    project.write(
        "steps/copying.py", "def copy(out, source): (out / 'text').write_text((source / 'text').read_text())"
    )
    project.rules('custom("all", "steps/copying.py:copy", inputs={"source": "//services/vision/net"})')
    member(project, "services/vision")
    member(project, "services/speech")
    return project


def git(project, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=project.root, check=True, capture_output=True)


def commit(project):
    git(project, "add", "--all", "--", ".", ":!build")
    git(project, "commit", "--message", "Work")
