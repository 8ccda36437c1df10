"""A step that leaves files in the workspace does not run again for finding them there."""

import shutil
import sys

import pytest

from tests.core.tracked import define, follows, ignores, shell, value

needs_kernel = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a program's reads")


def runs_once_for_each_change(project, tmp_path, monkeypatch):
    """That holds also in a checkout that has no leftovers, and takes its results from a remote."""
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    project.write("src/n", "1")
    colleague = project.clone(share_store=False)
    assert value(project) == "1"
    assert project.build().ran() == []
    project.write("src/n", "2")
    assert value(project) == "2"
    assert project.build().ran() == []
    assert colleague.build().ran() == []
    assert colleague.path("t", "v").read_text() == "1"


@needs_kernel
@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p work && cp src/n work/ && cat work/n",
        "rm -rf work && mkdir work && cp -r src work/ && cat work/src/n",
        "mkdir -p work && tar c src | tar x -C work && cat work/src/n",
        "cc src/n.c -o tool && ./tool",
        "mkdir -p build/c && cc src/n.c -o build/c/tool && build/c/tool",
        "make -srB -C src && src/tool",
    ],
)
def test_what_a_program_leaves(project, tmp_path, monkeypatch, script):
    project.write("src/n.c", 'int main() { return __builtin_printf("%d",\n#include "n"\n) < 0; }')
    project.write("src/Makefile", "tool: n.c n\n\tcc n.c -o tool\n")
    shell(project, script)
    runs_once_for_each_change(project, tmp_path, monkeypatch)


@pytest.mark.parametrize("tracker", ["kernel", "hooks"])
@pytest.mark.parametrize(
    "body",
    [
        "os.makedirs('work', exist_ok=True); shutil.copy('src/n', 'work/n')",
        "shutil.rmtree('work', ignore_errors=True); shutil.copytree('src', 'work')",
        "if not os.path.exists('work'): os.mkdir('work')\nshutil.copyfile('src/n', 'work/n')",
    ],
)
def test_what_a_function_leaves(project, tmp_path, monkeypatch, tracker, body):
    monkeypatch.setenv("MODELMAKE_TRACKER", tracker)
    define(project, f"import os, shutil\n{body}\nreturn open('work/n').read()")
    runs_once_for_each_change(project, tmp_path, monkeypatch)


@needs_kernel
def test_a_folder_in_the_build_folder_that_comes_and_goes_is_no_input(project, tmp_path, monkeypatch):
    shell(project, "mkdir -p build/c/busy; touch build/c/busy/a; rm -r build/c/busy; cat src/n")
    runs_once_for_each_change(project, tmp_path, monkeypatch)


@needs_kernel
def test_a_leftover_that_someone_edits_counts(project):
    project.write("n", "1")
    shell(project, "cp -n n cached; cat cached")
    ignores(project, lambda: (project / "cached").unlink())
    follows(project, lambda: project.write("cached", "2"), "1", "2", "cached changed")


def test_so_does_a_file_in_a_folder_that_was_left(project):
    body = """
        import os
        if not os.path.exists("cache"):
            os.mkdir("cache")
            with open("cache/n", "w") as file:
                file.write("1")
        return open("cache/n").read()
    """
    define(project, body)
    follows(project, lambda: project.write("cache/n", "2"), "1", "2", "cache/n changed")


@needs_kernel
def test_so_does_what_a_script_has_left_outside_the_workspace(project, tmp_path):
    cache = tmp_path / "cache"
    shell(project, f"test -d {cache} || (mkdir {cache}; echo 1 > {cache}/n); cat {cache}/n")
    follows(project, lambda: (cache / "n").write_text("2"), "1", "2")
    shutil.rmtree(cache)
    assert value(project) == "1"


@needs_kernel
def test_a_new_file_counts_in_a_listed_folder_that_holds_a_leftover(project):
    project.write("src/Makefile", "all:\n\t@echo $(words $(wildcard *.txt)); touch stamp\n")
    shell(project, "make -s -C src")
    follows(project, lambda: project.write("src/a.txt", ""), "0", "1", "the list of files in src changed")


@pytest.mark.parametrize("is_script", [False, pytest.param(True, marks=needs_kernel)])
def test_the_steps_own_code_may_act_on_finding_its_file(project, is_script):
    if is_script:
        shell(project, "test -e seen && echo again || { touch seen; echo first; }")
    else:
        look = "word = 'again' if os.path.exists('seen') else 'first'"
        define(project, f"import os; {look}; open('seen', 'w').close(); return word")
    assert [value(project), value(project)] == ["first", "again"]
