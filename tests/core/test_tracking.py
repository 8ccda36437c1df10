"""What a stage reads is a dependency without being declared, and what it does not read is none."""

import os
import py_compile
import shutil

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from tests.core.tracked import define, follows, ignores, save_sqlite, value
from tests.projects import Project


@pytest.fixture(autouse=True, params=["kernel", "hooks"])
def tracker(request, monkeypatch):
    """All this holds also where the kernel does not report reads."""
    monkeypatch.setenv("MODELMAKE_TRACKER", request.param)


@pytest.mark.parametrize(
    "body",
    [
        "import blocks; return blocks.N",
        "from tools import blocks; return blocks.N",
        "from .blocks import N; return N",
        "import importlib; return importlib.import_module('blocks').N",
        "return __import__('blocks').N",
        "import runpy; return runpy.run_path('tools/blocks.py')['N']",
        """
        import importlib.util
        spec = importlib.util.spec_from_file_location("any", "tools/blocks.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.N
        """,
    ],
)
def test_an_edit_to_an_imported_module_reruns_even_with_size_and_mtime_kept(project, body):
    path = project.write("tools/blocks.py", "N = 1")
    define(project, body)
    times = path.stat()

    def edit():
        path.write_text("N = 2")
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    follows(project, edit, "1", "2")


def test_the_reason_names_the_module_and_its_importer(project):
    project.write("tools/blocks.py", "N = 1")
    define(project, "import blocks; return blocks.N")
    reason = "tools/blocks.py changed (imported by tools/make.py)"
    follows(project, lambda: project.write("tools/blocks.py", "N = 2"), "1", "2", reason)


def test_a_stale_pyc_is_never_used(project):
    path = project.write("tools/blocks.py", "N = 1")
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    path.write_text("N = 2")
    define(project, "import blocks; return blocks.N")
    assert value(project) == "2"


def test_comments_layout_and_unimported_modules_change_nothing(project):
    project.write("tools/blocks.py", "N = [1,2]")
    define(project, "import blocks; return blocks.N")

    def edit():
        project.write("tools/blocks.py", b"\xef\xbb\xbf# caf\xc3\xa9\r\nN = [\r\n\t1,\r\n\t2,\r\n]\r\n")
        project.write("tools/other.py", "X = 1")
        project.write("notes.txt", "new")
        (project / "tools/make.py").touch()

    ignores(project, edit)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("blocks", "blocks.py", "tools/blocks.py"),
        ("blocks", "tools/blocks.py", "tools/blocks/__init__.py"),
        ("blocks", None, "blocks.py"),
        ("colorsys", None, "tools/colorsys.py"),
        ("json", None, "tools/json.py"),
        ("yaml", None, "yaml.py"),
    ],
)
def test_a_new_module_that_shadows_an_old_one_reruns(project, name, old, new):
    if old:
        project.write(old, "N = 1")
    define(
        project, f"try:\n    import {name}\nexcept ImportError:\n    return 1\nreturn getattr({name}, 'N', 1)"
    )
    follows(project, lambda: project.write(new, "N = 2"), "1", "2")


def test_a_project_module_does_not_shadow_the_imports_of_a_library(project):
    project.write("tools/numbers.py", "raise RuntimeError('not the standard one')")
    define(project, "import fractions; return fractions.Fraction(1, 2)")
    assert value(project) == "1/2"


def test_a_module_that_another_action_imported_first_is_tracked_for_both(project):
    project.write("tools/shared.py", "N = 1")
    project.write(
        "tools/make.py", "import shared\ndef make(out, k): (out / 'v').write_text(str(shared.N * k))"
    )
    project.rules("""
        import tools.shared
        for k in (1, 2):
            custom(f"t{k}", "tools/make.py:make", params={"k": k})
    """)
    project.build(jobs=1)
    project.write("tools/shared.py", "N = 5")
    assert project.build(jobs=1).ran("custom") == ["t1", "t2"]
    assert project.path("t2", "v").read_text() == "10"


@pytest.mark.parametrize(
    "body",
    [
        "return open('data/n.txt').read()",
        "from pathlib import Path; return (Path(__file__).resolve().parents[1] / 'data/n.txt').read_text()",
        "import os; return os.read(os.open('data/n.txt', os.O_RDONLY), 9).decode()",
        "import os; os.chdir('data'); return open('n.txt').read()",
        "import linecache; return linecache.getline('data/n.txt', 1).strip()",
        "import pkgutil; return pkgutil.get_data('tools.make', '../data/n.txt').decode()",
        "try:\n    open('data/n.txt', 'x')\nexcept OSError:\n    return open('data/n.txt').read()",
        "import numpy; return int(numpy.loadtxt('data/n.txt'))",
        "import numpy; return chr(numpy.fromfile('data/n.txt', 'u1')[0])",
        """
        from concurrent.futures import ThreadPoolExecutor
        from pathlib import Path
        return ThreadPoolExecutor().submit(Path('data/n.txt').read_text).result()
        """,
        """
        import multiprocessing, pathlib
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(pathlib.Path.read_text, [pathlib.Path('data/n.txt')])
        """,
    ],
)
def test_a_file_that_is_read_is_tracked(project, body):
    project.write("data/n.txt", "1")
    define(project, body)
    follows(project, lambda: project.write("data/n.txt", "2"), "1", "2", "data/n.txt changed")
    assert project.clone(share_store=True).build().statuses == {"t": "restored"}


def save_onnx(path, n):
    weight = onnx.numpy_helper.from_array(np.full(4, n, np.int64), "w")
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.INT64, [4])
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", ["w"], ["y"])], "g", [], [output], [weight]
    )
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 18)])
    path.with_name("values").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="values", size_threshold=0)


def save_torch(path, n):
    import torch

    torch.save(torch.tensor(n), path)


def save_torchscript(path, n):
    import torch

    module = torch.nn.Module()
    module.register_buffer("n", torch.tensor(n))
    torch.jit.save(torch.jit.script(module), path)


@pytest.mark.parametrize(
    ("save", "body"),
    [
        (
            lambda p, n: save_file({"n": np.array(n)}, p),
            "from safetensors.numpy import load_file; return load_file('f')['n']",
        ),
        (
            lambda p, n: save_file({"n": np.array(n)}, p),
            "import safetensors; return safetensors.safe_open(filename='f', framework='np').get_tensor('n')",
        ),
        (save_sqlite, "import sqlite3; return sqlite3.connect('f').execute('select n from t').fetchone()[0]"),
        (save_onnx, "import onnx; return onnx.numpy_helper.to_array(onnx.load('f').graph.initializer[0])[0]"),
        (save_onnx, "import onnxruntime; return onnxruntime.InferenceSession('f').run(None, {})[0][0]"),
        pytest.param(
            save_torch, "import torch; return int(torch.load('f', mmap=True))", marks=pytest.mark.slow
        ),
        pytest.param(
            save_torchscript, "import torch; return int(torch.jit.load('f').n)", marks=pytest.mark.slow
        ),
    ],
)
def test_native_readers_are_tracked(project, save, body):
    save(project / "f", 1)
    define(project, body)
    follows(project, lambda: save(project / "f", 2), "1", "2")


@pytest.mark.parametrize(
    "body",
    [
        "import os; return len(os.listdir('data'))",
        "import glob; return len(glob.glob('data/*.txt'))",
        "import pathlib; return len(list(pathlib.Path('data').rglob('*')))",
        "import os; return sum(len(files) for _, _, files in os.walk('data'))",
        "import os; return 1 + os.path.exists('data/b.txt')",
        "import pathlib; return 1 + pathlib.Path('data/b.txt').is_file()",
        "import os; return 1 + os.access('data/b.txt', os.R_OK)",
        "try:\n    open('data/b.txt')\nexcept OSError:\n    return 1\nreturn 2",
    ],
)
def test_listings_and_looks_follow_names_but_not_content(project, body):
    project.write("data/a.txt", "a")
    define(project, body)
    ignores(project, lambda: project.write("data/a.txt", "longer"))
    follows(project, lambda: project.write("data/b.txt", "b"), "1", "2")


@pytest.mark.parametrize(
    "body",
    [
        "import os; return os.path.getsize('data/a')",
        "import pathlib; return pathlib.Path('data/a').stat().st_size",
        "import os; return sum(entry.stat().st_size for entry in os.scandir('data'))",
    ],
)
def test_a_size_that_is_asked_for_is_tracked(project, body):
    project.write("data/a", "a")
    define(project, body)
    ignores(project, lambda: project.write("data/a", "b"))
    follows(project, lambda: project.write("data/a", "bb"), "1", "2", "the size of data/a changed")


@pytest.mark.parametrize(
    "body", ["open('link')", "open(os.path.realpath('link'))", "open(Path('link').resolve())"]
)
def test_pointing_a_link_elsewhere_reruns(project, body):
    project.write("one", "1")
    project.write("two", "2")
    (project / "link").symlink_to("one")
    define(project, f"import os\nfrom pathlib import Path\nreturn {body}.read()")
    follows(project, lambda: ((project / "link").unlink(), (project / "link").symlink_to("two")), "1", "2")


@pytest.mark.parametrize(
    "body", ["os.path.lexists('data/link')", "any(entry.is_symlink() for entry in os.scandir('data'))"]
)
def test_a_new_link_is_noticed_wherever_it_leads(project, body):
    project.write("data/n", "")
    if "scandir" in body:
        project.write("data/link", "")
    define(project, f"import os; return {body}")
    link, target = project / "data/link", "n" if "scandir" in body else "nowhere"
    follows(project, lambda: (link.unlink(missing_ok=True), link.symlink_to(target)), "False", "True")


@pytest.mark.parametrize("rule", ["", "depends=['n']"])
@pytest.mark.parametrize("call", ["os.chmod('n', 0o700)", "os.link('n', 'twin'); os.remove('twin')"])
def test_a_step_may_link_or_chmod_what_it_reads(project, call, rule):
    project.write("n", "1")
    define(project, f"import os; n = open('n').read(); {call}; return n", rule)
    follows(project, lambda: project.write("n", "2"), "1", "2", "n changed")


def test_a_rename_that_fails_hides_no_read(project):
    project.write("cache/n", "1")
    body = """
        import contextlib, os, tempfile
        with tempfile.TemporaryDirectory(dir=".") as fresh, contextlib.suppress(OSError):
            os.rename(fresh, "cache")
        return open("cache/n").read()
    """
    define(project, body)
    follows(project, lambda: project.write("cache/n", "2"), "1", "2")


def test_a_file_outside_the_workspace_is_tracked(project, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("1")
    define(project, f"return open({str(outside)!r}).read()")
    follows(project, lambda: outside.write_text("2"), "1", "2")
    assert str(tmp_path) not in project.path("t", "manifest.json").read_text()


def test_another_clone_reads_the_outside_file_beside_itself(project, tmp_path, pool):
    (tmp_path / "beside.txt").write_text("1")
    define(project, "from pathlib import Path; return (Path(__file__).parents[2] / 'beside.txt').read_text()")
    assert value(project) == "1"
    shutil.copytree(project.root, tmp_path / "other/project", ignore=shutil.ignore_patterns("build"))
    (tmp_path / "other/beside.txt").write_text("2")
    assert value(Project(tmp_path / "other/project", project.store, pool)) == "2"


@pytest.mark.parametrize(
    "read",
    [
        "os.environ.get('WIDTH', 1)",
        "os.getenv('WIDTH', 1)",
        "eval('os.getenv(\"WIDTH\", 1)')",
        "1 + ('WIDTH' in os.environ)",
    ],
)
def test_only_the_variables_that_are_read_matter(project, monkeypatch, read):
    define(project, f"import os; return {read}")
    ignores(project, lambda: monkeypatch.setenv("UNREAD", "x"))
    follows(
        project, lambda: monkeypatch.setenv("WIDTH", "2"), "1", "2", "the environment variable WIDTH changed"
    )


def test_a_scan_of_the_environment_depends_on_all_of_it(project, monkeypatch):
    define(project, "import os; return sum(name.startswith('FLAG_') for name in os.environ)")
    follows(project, lambda: monkeypatch.setenv("FLAG_A", "x"), "0", "1")


def test_the_value_of_a_variable_is_stored_nowhere(project, monkeypatch):
    monkeypatch.setenv("SECRET", "correct-horse")
    define(project, "import os; return len(os.environ['SECRET'])")
    project.build()
    stored = [path for folder in (project.store, project / "build") for path in folder.rglob("*")]
    assert not [path for path in stored if path.is_file() and b"correct-horse" in path.read_bytes()]


def test_files_that_are_only_written_and_temporary_files_are_not_inputs(project):
    define(
        project,
        """
        import os, tempfile, traceback
        open("side.log", "a").write("ran")
        open("scratch.txt", "w").write("x")
        open("scratch.txt").read()
        traceback.print_stack()
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
            os.system(f"echo 1 > {folder}/made")
            return open(f"{folder}/made").read() + open(file.name).read()
        """,
    )

    def change():
        (project / "side.log").unlink()
        project.write("scratch.txt", "other")
        project.edit("tools/make.py", "def make", "# a comment\ndef make")

    ignores(project, change)


def test_an_action_that_updates_what_it_read_runs_once_a_build(project):
    project.write("count", "0")
    define(project, "n = int(open('count').read()) + 1\nopen('count', 'w').write(str(n))\nreturn n")
    assert [value(project) for _ in range(3)] == ["1", "2", "3"]


def test_a_database_that_was_written_meanwhile_is_not_cached_under_its_old_content(project):
    save_sqlite(project / "f", 1)
    old = (project / "f").read_bytes()
    save_sqlite(project / "new", 2)
    body = """
        import os, sqlite3
        database = sqlite3.connect("f")
        os.system("test -e new && cat new > f && rm new")
        return database.execute("select n from t").fetchone()[0]
    """
    define(project, body)
    assert value(project) == "2"
    project.write("f", old)
    assert value(project) == "1"


def test_a_search_of_the_whole_project_does_not_follow_the_build_folder(project):
    define(project, "import pathlib; return len(list(pathlib.Path().rglob('*.csv')))")
    follows(project, lambda: project.write("tools/a.csv", ""), "0", "1")


@pytest.mark.parametrize(
    "body",
    [
        "import os; return 1 + os.path.exists('build/cmake/b.o')",
        "import glob; return len(glob.glob('build/**/*.o', recursive=True))",
        "import pathlib; return len(list(pathlib.Path().rglob('*.o')))",
        "import os; return os.path.getsize('build/a.o')",
    ],
)
def test_what_else_is_in_the_build_folder_is_tracked(project, body):
    def add_files(project, *names):
        for name in names:
            project.write(f"build/{name}", "x" * len(names))

    add_files(project, "a.o")
    define(project, body)
    ignores(
        project,
        lambda: project.write("build/group/other/manifest.json", project.output("t")["manifest.json"]),
    )
    add_files(project, "a.o", "cmake/b.o")
    add_files(clean := project.clone(share_store=False), "a.o", "cmake/b.o")
    assert (value(project), value(clean)) == ("2", "2")
    assert project.output("t") == clean.output("t")
    assert project.build().ran() == []


@pytest.mark.parametrize("folder", ["out", "pathlib.Path(tempfile.mkdtemp())", "pathlib.Path()"])
@pytest.mark.parametrize(("target", "rest"), [("data/n", ""), ("data", "n")])
def test_a_read_through_a_link_that_the_step_made_is_tracked(project, folder, target, rest):
    project.write("data/n", "1")
    source = f"""
        import os, pathlib, tempfile
        def make(out):
            (link := {folder} / "link").symlink_to(os.path.abspath({target!r}))
            (out / "v").write_text((link / {rest!r}).read_text())
            link.unlink()
    """
    define(project, "pass")
    project.write("tools/make.py", source)
    follows(project, lambda: project.write("data/n", "2"), "1", "2", "data/n changed")


def test_a_glob_that_ends_in_a_name_is_tracked(project):
    project.write("data/a/labels.txt", "")
    project.write("data/b/other.txt", "")
    define(project, "import pathlib; return len(list(pathlib.Path('data').glob('*/labels.txt')))")
    ignores(project, lambda: project.write("data/a/labels.txt", "longer"))
    follows(project, lambda: project.write("data/b/labels.txt", ""), "1", "2")


@pytest.mark.parametrize(
    "body",
    [
        "import collections; return collections.ChainMap({}, os.environ)['WIDTH']",
        "import concurrent.futures as f; return f.ThreadPoolExecutor().submit(os.getenv, 'WIDTH').result()",
        "import configparser; return configparser.RawConfigParser(os.environ).get('DEFAULT', 'WIDTH')",
        "import jinja2; return jinja2.Template('{{ env.WIDTH }}').render(env=os.environ)",
        "import jinja2; return jinja2.Template('{{ WIDTH }}').render(os.environ)",
        "import omegaconf; return omegaconf.OmegaConf.create({'width': '${oc.env:WIDTH}'}).width",
    ],
)
def test_a_variable_that_a_library_reads_for_the_step_is_tracked(project, monkeypatch, body):
    monkeypatch.setenv("WIDTH", "1")
    for name in [name for name in os.environ if name != name.upper()]:
        monkeypatch.delenv(name)
    define(project, f"import os; {body}")
    follows(project, lambda: monkeypatch.setenv("WIDTH", "2"), "1", "2")


def test_variables_that_a_library_reads_for_itself_are_not_tracked(project, monkeypatch):
    monkeypatch.setenv("UNREAD", "0")
    body = """
        import os, shutil, subprocess, urllib.request
        subprocess.run(["true"], env=os.environ)
        return shutil.get_terminal_size(), urllib.request.getproxies()
    """
    define(project, body)
    ignores(project, lambda: [monkeypatch.setenv(name, "1") for name in ("COLUMNS", "UNREAD")])


def test_a_type_comment_counts_since_torchscript_reads_it(project):
    project.write("tools/blocks.py", "def f(x):\n    # type: (int) -> int\n    return x\n")
    define(project, "import blocks; return blocks.f(1)")
    ignores(project, lambda: project.edit("tools/blocks.py", "return x", "return x  # type: ignore[misc]"))
    project.edit("tools/blocks.py", "(int)", "(float)")
    assert project.build().ran("custom") == ["t"]


@pytest.mark.slow
def test_a_scripted_function_follows_its_type_comment(project):
    project.write("tools/blocks.py", "def f(x):\n    # type: (int) -> str\n    return str(x)\n")
    define(project, "import blocks, torch; return torch.jit.script(blocks.f).schema.arguments[0].type")
    follows(project, lambda: project.edit("tools/blocks.py", "(int)", "(float)"), "int", "float")


def test_a_workspace_under_a_folder_named_site_packages_is_tracked(project, tmp_path, pool):
    project = Project(tmp_path / "site-packages/project", project.store, pool)
    project.write("n", "1")
    define(project, "return open('n').read()")
    follows(project, lambda: project.write("n", "2"), "1", "2")
    follows(project, lambda: project.edit("tools/make.py", ".read()", ".read() * 2"), "2", "22")


def test_depends_counts_a_file_that_is_not_seen_to_be_read(project):
    project.write("data/a.txt", "1")
    define(project, "return 1", 'depends=["data/*.txt"]')
    follows(project, lambda: project.write("data/b.txt", "2"), "1", "1", "data/b.txt was added")
