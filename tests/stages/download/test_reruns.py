"""What does not make a download run again."""

import shutil

from tests.projects import search


def test_a_download_outlives_the_hubs_cache_in_the_workspace_and_new_packages(project, server, tmp_path):
    server.commit("acme/words", {"labels.txt": b"cat"})
    project.rules('command("t", ["cp", "{f}", "{out}"], inputs={"f": "hf://acme/words/labels.txt"})')
    (site := tmp_path / "site-packages").mkdir()
    variables = server.as_hub(project / "hub") | {"PYTHONPATH": search(site)}
    assert "t:download" in project.compile_json(**variables).ran()
    assert project.compile_json(**variables).ran() == []

    shutil.rmtree(project / "hub")
    for name in ("numpy", "anyio", "huggingface_hub"):
        (information := site / f"{name}-99.dist-info").mkdir()
        (information / "METADATA").write_text(f"Name: {name}\nVersion: 99\n")
        (information / "top_level.txt").write_text(name)
    assert project.compile_json(**variables).ran() == []
    assert project.clone(share_store=True).compile_json(**variables).ran() == []
