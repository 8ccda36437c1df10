"""`custom` and `command`."""

import gzip
import os
import sys

import pytest


def test_inputs_arrive_as_paths_and_another_targets_files_are_a_private_copy(project):
    project.write("data/sub/a.txt", "a")
    project.write(
        "x.py",
        """
        def first(out, folder):
            (out / "deep").mkdir()
            (out / "deep/a.txt").write_text((folder / "sub/a.txt").read_text())

        def second(out, whole, one):
            names = sorted(str(path.relative_to(whole)) for path in whole.rglob("*"))
            (out / "seen").write_text(f"{names} {one.name} {one.read_text()}")
            (whole / "deep/a.txt").write_text("spoiled")
        """,
    )
    project.rules("""
        first = custom("first", "x.py:first", inputs={"folder": "data"})
        custom("second", "x.py:second", inputs={"whole": "//first", "one": first.file("deep/a.txt")})
    """)
    project.build()
    assert project.path("second", "seen").read_text() == "['deep', 'deep/a.txt'] a.txt a"
    assert project.path("first", "deep/a.txt").read_text() == "a"
    project.write("data/b.txt", "b")
    assert project.build().reason("first", "custom") == "data/b.txt was added"


def test_a_link_in_the_output_is_stored_as_its_content_and_tracked(project):
    project.write("real.txt", "1")
    project.write("x.py", "import os\ndef make(out): os.symlink(os.path.abspath('real.txt'), out / 'f')")
    project.rules('custom("a", "x.py:make")')
    project.build()
    project.write("real.txt", "2")
    project.build()
    assert (project.path("a", "f").is_symlink(), project.path("a", "f").read_text()) == (False, "2")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def make(out): pass", "wrote no file"),
        ("def make(out): (out / 'manifest.json').touch()", "keeps its own manifest.json"),
        ("def mike(out): pass", 'x.py has no "make". Did you mean "mike"?'),
        ("make = 3", "not a function"),
        ("def make(out): (out / 'best.pth').touch()", '"a" has no file "best.pt". Did you mean "best.pth"?'),
    ],
)
def test_a_wrong_function_is_explained(project, source, words):
    project.write("x.py", source)
    project.rules(
        'command("b", ["cp", "{w}", "{out}"], inputs={"w": custom("a", "x.py:make").file("best.pt")})'
    )
    assert words in project.failure()


def test_argv_never_meets_a_shell(project):
    words = ["$HOME", "; touch hacked", "*", "{}", "{'a': 1}", "{{out}}"]
    project.write("echo.py", "import sys\nopen(sys.argv[1], 'w').write(repr(sys.argv[2:]))")
    project.rules(f'command("a", [{sys.executable!r}, "echo.py", "{{out}}/f", *{words}])')
    project.build()
    assert project.path("a", "f").read_text() == repr([*words[:-1], "{out}"])

    project.edit("echo.py", "[2:]", "[6:]")
    assert project.build().reason("a", "command") == "echo.py changed"


@pytest.mark.parametrize("word", ["bin/tool", "tool"])
def test_the_programs_own_file_is_a_dependency(project, monkeypatch, word):
    monkeypatch.setenv("PATH", f"{project / 'bin'}{os.pathsep}{os.environ['PATH']}")
    project.write("bin/tool", '#!/bin/sh\necho 1 > "$1/run"; chmod +x "$1/run"').chmod(0o755)
    project.rules(f'command("a", ["{word}", "{{out}}"])')
    project.build()
    project.edit("bin/tool", "echo 1", "echo 2")
    assert project.build().reason("a", "command") == "bin/tool changed"
    assert project.path("a", "run").read_text() == "2\n"
    assert os.access(project.path("a", "run"), os.X_OK)


def test_a_failing_program_shows_its_status_and_last_lines(project):
    project.rules('command("a", ["sh", "-c", "echo no space in the widget >&2; exit 3"])')
    assert "sh exited with status 3.\nno space in the widget" in project.failure()


def test_writes_that_python_would_finish_at_exit_are_in_the_output(project):
    project.write(
        "x.py",
        """
        import gzip, multiprocessing, threading, time
        KEPT = []

        def late(path):
            time.sleep(0.1)
            path.write_text("whole")

        def make(out):
            KEPT.extend([open(out / "open", "w"), gzip.open(out / "packed", "wt")])
            for file in KEPT:
                file.write("whole")
            multiprocessing.get_context("fork").Process(target=late, args=[out / "process"]).start()
            threading.Thread(target=late, args=[out / "thread"]).start()
        """,
    )
    project.rules('custom("a", "x.py:make")')
    project.build()
    files = project.output("a")
    assert [files["open"], gzip.decompress(files["packed"]), files["process"], files["thread"]] == [
        b"whole"
    ] * 4


def test_a_first_operand_and_env_are_tracked(project):
    project.write("tools/gen", 'echo 1 $WORD > "$1/f"')
    project.rules('command("a", ["sh", "-e", "tools/gen", "{out}"], env={"WORD": "x"})')
    project.build()
    project.edit("tools/gen", "echo 1", "echo 2")
    project.edit("rules/main.py", '"x"', '"y"')
    assert project.build().reason("a", "command") == "tools/gen changed; env.WORD 'x' → 'y'"
    assert project.path("a", "f").read_text() == "2 y\n"


def test_a_path_into_another_targets_folder_is_refused(project):
    first = 'command("a", ["touch", "{out}/f"])'
    project.rules(first)
    project.build()
    project.rules(first + '; command("b", ["cp", "{f}", "{out}"], inputs={"f": "build/a/f"})')
    assert 'as target.file("f")' in project.compile("build", status=2).stderr
