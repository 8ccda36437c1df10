"""What native code and subprocesses read is a dependency too, where the kernel reports it."""

import json
import os
import py_compile
import shutil
import subprocess
import sys
import textwrap

import pytest

from modelmake.core.tracking.places import Places
from tests.core.tracked import define, follows, ignores, save_sqlite, shell, value
from tests.projects import PROGRAMS, search

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports reads")


def save_parquet(folder, n):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"n": [n]}), folder / "f.parquet")


def save_hdf5(folder, n):
    import h5py

    with h5py.File(folder / "f.h5", "w") as file:
        file["n"] = n


def save_image(folder, n):
    (folder / "f.pgm").write_bytes(b"P5 1 1 255\n" + bytes([n]))


def save_tokenizer(folder, n):
    model = {"type": "WordLevel", "vocab": {"a": n}, "unk_token": "a"}
    (folder / "f.json").write_text(json.dumps({"model": model}))


def save_attached(folder, n):
    save_sqlite(folder / "f.db", n)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("save", "body"),
    [
        (save_parquet, "import pyarrow.parquet as p; return p.read_table('data/f.parquet')['n'][0]"),
        (save_parquet, "import pandas; return pandas.read_parquet('data')['n'][0]"),
        (save_hdf5, "import h5py; return h5py.File('data/f.h5')['n'][()]"),
        (save_image, "import cv2; return cv2.imread('data/f.pgm')[0, 0, 0]"),
        (
            save_tokenizer,
            "import tokenizers as t; return t.Tokenizer.from_file('data/f.json').token_to_id('a')",
        ),
        (
            save_attached,
            """
            import sqlite3
            (database := sqlite3.connect(":memory:")).execute("attach 'data/f.db' as f")
            return database.execute("select n from f.t").fetchone()[0]
            """,
        ),
    ],
)
def test_a_native_library_is_tracked(project, save, body):
    (project / "data").mkdir()
    save(project / "data", 1)
    define(project, body)
    follows(project, lambda: save(project / "data", 2), "1", "2")


@pytest.mark.slow
def test_a_data_set_is_tracked_also_when_it_comes_from_its_own_cache(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    save_parquet(project.root, 1)
    define(project, "import datasets; return datasets.Dataset.from_parquet('f.parquet')[0]['n']")
    ignores(project, lambda: project.write("notes.txt", "new"))
    project.edit("tools/make.py", "return ", "return 0 + ")
    assert value(project) == "1"
    save_parquet(project.root, 2)
    assert value(project) == "2"
    assert project.build().ran() == []
    shutil.rmtree(tmp_path / "hub")
    clean, manifest = project.clean_build(), project.manifest("t")
    assert project.output("t")["v"] == clean.output("t")["v"]
    # A build with a warm cache also lists what it read there, outside the workspace.
    manifest["sources"]["files"] = [f for f in manifest["sources"]["files"] if not f.startswith(".../")]
    assert manifest == clean.manifest("t")


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["a library", "a program"])
def test_the_command_gives_what_a_clean_build_does_after_a_native_read(project, reader):
    if reader == "a library":
        define(project, "import pyarrow.parquet as p; return p.read_table('f.parquet')['n'][0]")
    else:
        shell(project, "cksum f.parquet")
    outputs = []
    for n in (1, 2):
        save_parquet(project.root, n)
        assert project.compile_json().statuses == {"t": "built"}
        outputs.append(project.output("t"))
    (clean := project.clone(share_store=False)).compile("build")
    assert outputs[0]["v"] != outputs[1]["v"] and outputs[1] == clean.output("t")
    assert project.compile_json().statuses == {"t": "fresh"}


def test_a_library_that_another_links_is_tracked(project):
    def compile_library(name, source, *flags):
        argv = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", f"lib{name}.so", *flags]
        subprocess.run(argv, input=source, text=True, cwd=project.root, check=True)

    compile_library("inner", "int inner() { return 1; }")
    compile_library(
        "outer", "int inner(); int outer() { return inner(); }", "-L.", "-linner", "-Wl,-rpath,$ORIGIN"
    )
    # PyDLL keeps the GIL, which a listener in a thread would need.
    define(project, "import ctypes; return ctypes.PyDLL('./libouter.so').outer()")
    follows(
        project,
        lambda: compile_library("inner", "int inner() { return 2; }"),
        "1",
        "2",
        "libinner.so changed",
    )


@pytest.mark.parametrize(
    "script",
    [
        "cat data/n",
        "cd data && cat ../data/./n",
        "cd link && cat n",
        "cat < data/n",
        "tar c data | tar xO",
        "grep -rh . data",
        'cd "$(mktemp -d)" && ln -s "$OLDPWD/data" d && cat d/n && rm -r "$PWD"',
        "cp data/n scratch && cat scratch && rm scratch",
        "cat /proc/self/cwd/data/n",
        "cat /dev/fd/3/n 3< data",
        "chmod +x data/n && cat data/n",
        'cp -l data/n "$0/n" && cat "$0/n" && rm "$0/n"',
        "mkdir new && cp data/n new && mv new done && cat done/n && rm -r done",
        'mkdir "$0/x" && mv "$0/x" data && cat data/n && rmdir data/x',
        'echo 5 > "$0/x"; mv -n "$0/x" data/n; cat data/n; rm -f "$0/x"',
    ],
)
def test_a_file_that_a_program_reads_is_tracked(project, script):
    project.write("data/n", "1")
    (project / "link").symlink_to("data")
    shell(project, script)
    ignores(project, lambda: project.write("notes.txt", "new"))
    follows(project, lambda: project.write("data/n", "2"), "1", "2", "data/n changed")
    assert project.clone(share_store=True).build().statuses == {"t": "restored"}


@pytest.mark.parametrize(
    "script",
    [
        "cat data/b 2>/dev/null || echo 1",
        "test -e data/b && echo 2 || echo 1",
        "test -r data/b && echo 2 || echo 1",
        "ls data | wc -l",
        "set -- data/*; echo $#",
        "find data -type f | wc -l",
    ],
)
@pytest.mark.parametrize("is_outside", [False, True])
def test_what_a_program_lists_or_fails_to_find_is_tracked(project, tmp_path, script, is_outside):
    (data := (tmp_path if is_outside else project.root) / "data").mkdir()
    (data / "a").write_text("1")
    shell(project, script.replace("data", str(data)) if is_outside else script)
    ignores(project, lambda: project.write("notes.txt", "new"))
    follows(project, lambda: (data / "b").write_text("2"), "1", "2")


@pytest.mark.parametrize("script", ["cd link; cat n", "ls link", "readlink hop", "basename $(realpath link)"])
def test_a_link_that_a_program_follows_is_tracked(project, script):
    for name in "12":
        project.write(f"{name}/{'n' if 'cat' in script else name}", name)
    (project / "link").symlink_to("hop")
    (project / "hop").symlink_to("1")
    shell(project, script)
    follows(project, lambda: ((project / "hop").unlink(), (project / "hop").symlink_to("2")), "1", "2")


def test_a_source_that_make_only_examines_is_tracked(project):
    project.write("Makefile", "made: source\n\t@cp source made\n")
    project.write("source", "1")
    subprocess.run(["make", "-s"], cwd=project.root, check=True)
    shell(project, "make -s && cat made")
    assert value(project) == "1"
    project.write("source", "2")
    assert value(project) == "2"
    assert value(project.clone(share_store=False)) == "2"


@pytest.mark.parametrize("away", ["moved", '"$0/moved"'])
def test_a_folder_that_a_program_moves_away_and_back_is_not_taken_for_its_own(project, away):
    project.write("data/n", "1")
    shell(project, f"mv data {away} && cat {away}/n && mv {away} data")
    assert value(project) == "1"
    project.write("data/n", "2")
    assert value(project) == "2"
    assert project.output("t") == project.clean_build().output("t")


def test_the_packages_of_another_environment_count_by_their_versions(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / "other"], check=True)
    (site,) = project.root.glob("other/lib/*/site-packages")

    def install(version):
        shutil.rmtree(site)
        (site / f"gizmo-{version}.dist-info").mkdir(parents=True)
        (site / "gizmo.py").write_text(f"print({version})")

    install(1)
    shell(project, "other/bin/python -B -m gizmo")
    follows(project, lambda: install(2), "1", "2")


def test_a_folder_that_is_only_named_like_one_of_pythons_is_tracked(project):
    project.write("lib/python3/n", "1")
    shell(project, "cat lib/python3/n")
    follows(project, lambda: project.write("lib/python3/n", "2"), "1", "2")


@pytest.mark.parametrize("name", ["a b", "caf\udce9", "a\nb:*["])
def test_a_file_of_any_name_is_tracked(project, name):
    project.write(f"data/{name}", "1")
    shell(project, "cat data/*")
    follows(project, lambda: project.write(f"data/{name}", "2"), "1", "2")


def test_a_program_that_is_built_in_the_workspace_is_tracked(project):
    def compile_tool(n):
        source = f'int main() {{ return __builtin_printf("{n}") < 0; }}'
        subprocess.run(["cc", "-xc", "-", "-o", project / "tool"], input=source, text=True, check=True)

    compile_tool(1)
    shell(project, "./tool")
    follows(project, lambda: compile_tool(2), "1", "2", "tool changed")


def test_what_git_reads_is_tracked(project):
    def commit(text):
        project.write("repository/n", text)
        git = "git init -q . && git add n && git -c user.name=a -c user.email=a@b commit -qm a"
        subprocess.run(git, shell=True, cwd=project / "repository", check=True)

    commit("1")
    # A local clone makes hard links, which changes the ctime of what it has read.
    shell(project, 'git clone -q repository "$0/clone" && cat "$0/clone/n" && rm -rf "$0/clone"')
    follows(project, lambda: commit("2"), "1", "2")


def test_the_interpreter_of_a_script_is_tracked(project):
    shutil.copy(shutil.which("true"), project / "interpreter")
    project.write("script", "#!./interpreter\n").chmod(0o755)
    shell(project, "./script && echo 1 || echo 2")
    follows(project, lambda: shutil.copy(shutil.which("false"), project / "interpreter"), "1", "2")


def test_a_file_opened_from_a_folders_descriptor_is_tracked(project):
    project.write("data/n", "1")
    body = """
        import os
        for _, _, names, folder in os.fwalk("data"):
            return "".join(os.read(os.open(n, os.O_RDONLY, dir_fd=folder), 9).decode() for n in sorted(names))
    """
    define(project, body)
    follows(project, lambda: project.write("data/n", "2"), "1", "2")
    follows(project, lambda: project.write("data/o", "3"), "2", "23")


def test_what_a_program_writes_and_what_belongs_to_the_system_are_no_inputs(project, tmp_path, monkeypatch):
    (cache := tmp_path / "home/.cache/tool").mkdir(parents=True)
    (cache / "runs").write_text("")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    script = f"""
        echo $$ > scratch; echo $$ >> log; cat scratch /etc/passwd > /dev/null
        work=$(mktemp -d -p .); echo $$ > $work/a; ls $work > /dev/null; rm -r $work
        cd ~/.cache/tool; ls > /dev/null; cat runs > new; echo $$ >> new; mv new runs; touch $$
        test -e {tmp_path}/lock || touch {tmp_path}/lock
        echo 1
    """
    shell(project, script)
    ignores(
        project, lambda: [(project / "scratch").unlink(), (project / "log").unlink(), shutil.rmtree(cache)]
    )
    assert project.manifest("t")["sources"]["files"] == [".../sh"]


CHILD = "import blocks, pkg.inner, importlib.metadata as m; m.entry_points(); print(blocks.N + pkg.inner.N)"


@pytest.mark.parametrize("how", ["tools/child.py", f"-c '{CHILD}'"])
def test_a_python_subprocess_depends_on_its_imports_as_a_worker_does(project, monkeypatch, how):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    folder = "tools" if how.endswith(".py") else "."
    project.write("tools/child.py", CHILD)
    project.write(f"{folder}/pkg/__init__.py", "")
    project.write(f"{folder}/pkg/inner.py", "N = 0")
    path = project.write(f"{folder}/blocks.py", "N = 5")
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    path.write_text("N = 1")
    shell(project, f"{sys.executable} {how}")

    def edit():
        path.write_text("N = 1  # a comment")
        for name in ("notes.txt", "tools/notes.txt", f"{folder}/pkg/notes.txt"):
            project.write(name, "new")

    ignores(project, edit)
    follows(project, lambda: path.write_text("N = 2"), "1", "2")
    follows(project, lambda: project.write(f"{folder}/blocks/__init__.py", "N = 3"), "2", "3")


def test_a_python_subprocess_finds_a_new_package_that_has_no_init_file(project):
    project.write("tools/child.py", "try:\n    import extra.n\nexcept ImportError:\n    print(1)")
    shell(project, f"{sys.executable} tools/child.py")
    ignores(project, lambda: project.write("tools/notes/today.txt", ""))
    follows(project, lambda: project.write("tools/extra/n.py", "print(2)"), "1", "2")


def test_a_folder_that_a_python_subprocess_adds_to_its_path_counts_by_its_modules(project):
    project.write("tools/child.py", "import sys; sys.path.insert(0, sys.path[0] + '/..'); import shared.n")
    project.write("shared/n.py", "print(1)")
    shell(project, f"{sys.executable} tools/child.py")
    ignores(project, lambda: project.write("notes.txt", ""))
    follows(project, lambda: project.write("shared/n.py", "print(2)"), "1", "2")


def test_a_python_subprocess_that_lists_its_own_folder_depends_on_all_of_it(project):
    source = "import pathlib; p = pathlib.Path(__file__).parent; p.exists(), p.is_dir(), p.stat()\n"
    project.write("tools/child.py", source + "print(len(list(p.iterdir())))")
    shell(project, f"{sys.executable} tools/child.py")
    follows(project, lambda: project.write("tools/notes.txt", "new"), "1", "2")


def test_a_python_subprocess_depends_on_the_packages_that_it_imports(project):
    shell(project, f"{sys.executable} -c 'import yaml; print(1)'")
    project.build()
    assert project.manifest("t")["tools"].keys() - {"modelmake", "python", "xxhash"} == {"pyyaml"}


POOLS = {
    "spawn": "with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply(work.read)",
    "forkserver": "with multiprocessing.get_context('forkserver').Pool(1) as p: return p.apply(work.read)",
    "joblib": """
        import joblib, numpy
        return joblib.Parallel(2)(joblib.delayed(work.read)(numpy.zeros(200_000)) for _ in range(2))[0]
    """,
}


@pytest.mark.parametrize("pool_kind", ["spawn", "forkserver", pytest.param("joblib", marks=pytest.mark.slow)])
def test_what_a_pool_of_processes_reads_is_tracked(project, monkeypatch, pool_kind):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.write("n", "1")
    project.write("tools/work.py", "def read(*_): return open('n').read()")
    define(project, "import multiprocessing, work\n" + textwrap.dedent(POOLS[pool_kind]))
    ignores(
        project,
        lambda: [project.edit("tools/work.py", "def", "# a comment\ndef"), project.write("tools/notes", "")],
    )
    follows(project, lambda: project.write("n", "2"), "1", "2", "n changed")


def test_a_shells_tests_are_not_interrupted_by_its_jobs(project):
    project.write("there", "")
    inner = "for j in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do test -e there || echo lost; done"
    shell(project, f"for i in $(seq 200); do : & {inner}; done; wait; echo 1")
    assert value(project) == "1"


def test_a_timer_does_not_make_a_file_seem_missing(project):
    project.write("there", "")
    body = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        found = all(os.path.exists("there") for _ in range(3000))
        signal.setitimer(signal.ITIMER_REAL, 0)
        return found
    """
    define(project, body)
    assert value(project) == "True"


def test_a_build_inside_a_step_falls_back_on_the_hooks_and_the_outer_one_sees_its_reads(project, tmp_path):
    project.write("inner/n", "1")
    project.write("inner/step.py", "def make(out): (out / 'v').write_text(open('n').read())")
    project.write("inner/rules/main.py", "from modelmake import custom\ncustom('i', 'step.py:make')")
    (project / "inner").rename(inner := tmp_path / "inner")
    script = f"""
        cd "$(mktemp -d)" && ln -s {inner}/* . && export MODELMAKE_CACHE_DIR=$PWD/store
        {PROGRAMS / "compile"} build >&2 && cat build/i/v; rm -r "$PWD"
    """
    shell(project, script)
    assert value(project) == "1"
    (inner / "n").write_text("2")
    assert value(project) == "2"
    assert project.output("t") == project.clean_build().output("t")


# Before `compile` starts, this makes the kernel answer seccomp with EPERM, as some sandboxes do.
REFUSING = """
import ctypes, os, struct
number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
"""


def test_where_the_kernel_refuses_the_hooks_remain_and_doctor_says_so(project, tmp_path):
    (sandbox := tmp_path / "sandbox").mkdir()
    (sandbox / "sitecustomize.py").write_text(REFUSING)
    define(project, "return open('n').read()")
    for text in "12":
        project.write("n", text)
        project.compile("build", PYTHONPATH=search(sandbox))
        assert project.path("t", "v").read_text() == text

    assert project.compile_json(PYTHONPATH=search(sandbox)).ran() == []
    assert "tracked in another way" in project.compile_json().reason("t", "custom")

    def finding(**variables):
        probe = "from modelmake.cli.doctor.tracker import tracker; print(*next(tracker()))"
        return subprocess.check_output([sys.executable, "-c", probe], env=os.environ | variables, text=True)

    assert finding().startswith("tracker ok the kernel")
    assert finding(PYTHONPATH=search(sandbox)).startswith(
        "tracker warning Python's hooks only, since seccomp was refused"
    )


def test_a_result_that_only_the_hooks_tracked_is_not_used_where_the_kernel_does(project, monkeypatch):
    project.write("n", "1")
    shell(project, "cat n")
    monkeypatch.setenv("MODELMAKE_TRACKER", "hooks")
    assert value(project) == "1"
    project.write("n", "2")
    monkeypatch.delenv("MODELMAKE_TRACKER")
    assert value(project) == "2"


def test_a_read_that_leaves_a_link_of_the_steps_own_by_its_parent_is_seen(project):
    project.write("data/deep/other", "")
    project.write("data/n", "1")
    body = """
        import os, tempfile
        os.symlink(os.path.abspath("data/deep"), link := tempfile.mkdtemp() + "/link")
        return open(link + "/../n").read()
    """
    define(project, body)
    follows(project, lambda: project.write("data/n", "22"), "1", "22")


@pytest.mark.parametrize(("path", "expected"), [("/lib64/libc.so", True), ("/librispeech/a.flac", False)])
def test_only_the_systems_own_folders_of_libraries_count_as_the_system(tmp_path, path, expected):
    assert Places(tmp_path).is_system(path) == expected


LEAVING_OUT = """
import errno, os, signal, sys, threading
from modelmake.core.tracking import store_thread, supervisor, syscalls

def look(call):
    return errno.ENOENT if syscalls.decode(call)[1:2] == (sys.executable,) else None

def is_unheld():
    return os.path.exists(sys.executable)

supervisor.supervise(syscalls.FILTER, look, lambda: None, with_store_thread=True)
print(is_unheld(), store_thread.call(is_unheld))
(other := threading.Thread(target=lambda: print(is_unheld()))).start()
other.join()
if not os.fork():
    signal.alarm(30)
    os._exit(store_thread.call(is_unheld))
print(os.wait()[1])
store_thread.stop()
print(store_thread.call(is_unheld))
"""


def test_only_the_store_thread_is_left_out_of_the_filter_and_only_until_it_is_stopped():
    said = subprocess.check_output([sys.executable, "-c", LEAVING_OUT], text=True)
    assert said.split() == ["False", "True", "False", "0", "False"]
