"""An installed package is a dependency by its version, or by its code where that can change alone."""

import shutil
import subprocess

import pytest

from modelmake.core.inputs.packages import Packages
from tests.core.tracked import define
from tests.projects import Project, search


def install(site, version, code, origin=None):
    """Lay a package out as pip does."""
    shutil.rmtree(site, ignore_errors=True)
    (information := site / f"gizmo_kit-{version}.dist-info").mkdir(parents=True)
    (information / "METADATA").write_text(f"Metadata-Version: 2.1\nName: Gizmo-Kit\nVersion: {version}\n")
    (information / "RECORD").write_text(f"gizmo.py,sha256={code.encode().hex()},{len(code)}\n")
    (site / "gizmo.py").write_text(code)
    if origin:
        (information / "direct_url.json").write_text(origin)


def assert_as_clean(project, path):
    (clean := project.clone(share_store=False)).compile_json(PYTHONPATH=path)
    assert project.output("t") == clean.output("t")


def test_a_package_is_tracked_by_its_public_version(project, tmp_path):
    site = tmp_path / "site-packages"
    define(project, "import gizmo; return gizmo.N")
    install(site, "1.0+cpu", "N = 1")
    project.compile_json(PYTHONPATH=search(site))
    install(site, "1.0+cu130", "N = 1")
    assert project.compile_json(PYTHONPATH=search(site)).ran() == []
    install(site, "1.1", "N = 22")
    assert project.compile_json(PYTHONPATH=search(site)).reason("t", "custom") == "gizmo-kit 1.0 → 1.1"
    assert project.path("t", "v").read_text() == "22"

    project.write("pyproject.toml", '[tool.modelmake]\nignore_packages = ["Gizmo_Kit"]')
    project.compile_json(PYTHONPATH=search(site))
    install(site, "1.2", "N = 22")
    assert project.compile_json(PYTHONPATH=search(site)).ran() == []


@pytest.mark.parametrize(
    ("installed", "counts_as"),
    [
        ("2.13.0+cpu", "2.13.0"),
        ("2.13.0+cu130", "2.13.0"),
        ("2.13.0+rocm6.4", "2.13.0"),
        ("1.0+g1", "1.0+g1"),
        ("1.0+custom2", "1.0+custom2"),
        ("1.0+cu130.g1", "1.0+cu130.g1"),
    ],
)
def test_only_a_local_version_that_names_a_device_is_dropped(tmp_path, installed, counts_as):
    install(tmp_path / "site", installed, "")
    packages = Packages()
    packages.folders["gizmo-kit"] = str(tmp_path / f"site/gizmo_kit-{installed}.dist-info")
    assert packages.version("gizmo-kit") == counts_as


def with_files(site, version, **files):
    """Install the package with more files. In a name, "INFO" stands for its metadata folder."""
    install(site, version, "")
    information = site / f"gizmo_kit-{version}.dist-info"
    for name, text in files.items():
        (path := site / name.replace("INFO", information.name)).parent.mkdir(exist_ok=True)
        with path.open("a") as file, (information / "RECORD").open("a") as record:
            file.write(text)
            record.write(f"{path.relative_to(site)},,\n")


PLUGIN = {"INFO/entry_points.txt": "[gizmo.plugins]\nnew = gizmo:N\n"}
SIZES_OF_DATA = [
    "import os; return os.path.getsize(SITE + '/tables/n')",
    "import subprocess as s; return s.getoutput(f'ls -l {SITE}/tables').splitlines()[1].split()[4]",
    "import os, tempfile\nos.symlink(SITE + '/tables', link := tempfile.mkdtemp() + '/link')\n"
    "return len(open(link + '/n').read())",
]


@pytest.mark.parametrize(
    ("body", "before", "after", "expected"),
    [
        (
            "import gizmo; return gizmo.N",
            ("1.0+g1", {"gizmo.py": "N=1"}),
            ("1.0+g2", {"gizmo.py": "N=22"}),
            "22",
        ),
        ("return m.version('gizmo-kit')", ("1.0+cpu", {}), ("1.0+cu130", {}), "1.0+cu130"),
        ("try:\n    return m.version('Gizmo_Kit')\nexcept ImportError:\n    pass", None, ("1.0", {}), "1.0"),
        (
            "return m.metadata('gizmo-kit').get('Author')",
            ("1.0", {}),
            ("1.0", {"INFO/METADATA": "Author: a"}),
            "a",
        ),
        ("return len(m.entry_points(group='gizmo.plugins'))", None, ("1.0", PLUGIN), "1"),
        ("return len(m.entry_points().select(group='gizmo.plugins'))", ("1.0", {}), ("1.0", PLUGIN), "1"),
        ("return any(d.name == 'Gizmo-Kit' for d in m.distributions())", None, ("1.0", {}), "True"),
        (
            "return open(SITE + '/tables/n').read()",
            ("1.0", {"tables/n": "1"}),
            ("1.1", {"tables/n": "2"}),
            "2",
        ),
        (
            "import os; return len(os.listdir(SITE + '/tables'))",
            ("1.0", {"tables/a": ""}),
            ("1.1", {"tables/a": "", "tables/b": ""}),
            "2",
        ),
        (
            "import importlib.resources as r; return (r.files('tables') / 'n').read_text()",
            ("1.0", {"tables/n": "1"}),
            ("1.1", {"tables/n": "2"}),
            "2",
        ),
        *((body, ("1.0", {"tables/n": "1"}), ("1.1", {"tables/n": "22"}), "2") for body in SIZES_OF_DATA),
        (
            "import importlib.resources as r\n"
            "try:\n    return r.files('tables').name\nexcept ImportError:\n    pass",
            None,
            ("1.0", {"tables/n": "1"}),
            "tables",
        ),
    ],
)
def test_what_a_step_learns_of_a_package_is_tracked(project, tmp_path, body, before, after, expected):
    (site := tmp_path / "site-packages").mkdir()
    define(project, f"import importlib.metadata as m\nSITE = {str(site)!r}\n{body}")
    if before:
        with_files(site, before[0], **before[1])
    project.compile_json(PYTHONPATH=search(site))
    assert project.path("t", "v").read_text() != expected
    with_files(site, after[0], **after[1])
    project.compile_json(PYTHONPATH=search(site))
    assert project.path("t", "v").read_text() == expected
    assert_as_clean(project, search(site))


@pytest.mark.parametrize(
    ("asking", "expected"),
    [
        ("sum(e.group == 'gizmo.plugins' for d in m.distributions() for e in d.entry_points)", "1"),
        ("m.version('gizmo-kit')", "1.1"),
    ],
)
def test_what_a_library_learns_of_a_package_for_a_step_is_tracked(project, tmp_path, asking, expected):
    site, other = tmp_path / "site-packages", tmp_path / "other/site-packages"
    other.mkdir(parents=True)
    (other / "asker.py").write_text(f"import importlib.metadata as m\ndef ask(): return {asking}")
    define(project, "import asker; return asker.ask()")
    for version, files in (("1.0", {}), ("1.1", PLUGIN)):
        with_files(site, version, **files)
        project.compile_json(PYTHONPATH=f"{other}:{search(site)}")
    assert project.path("t", "v").read_text() == expected
    assert_as_clean(project, f"{other}:{search(site)}")


def test_a_package_whose_library_is_loaded_with_no_import_is_tracked(project, tmp_path):
    library = tmp_path / "site-packages/tables/libn.so"
    define(project, f"import ctypes; return ctypes.CDLL({str(library)!r}).n()")
    for n in "12":
        with_files(library.parents[1], f"1.{n}", **{"tables/libn.so": ""})
        source = f"int n() {{ return {n}; }}"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
        project.compile_json(PYTHONPATH=search(library.parents[1]))
        assert project.path("t", "v").read_text() == n
    assert_as_clean(project, search(library.parents[1]))


def test_a_package_with_entry_points_of_another_group_changes_nothing(project, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    define(project, "import importlib.metadata as m; return len(m.entry_points(group='other'))")
    project.compile_json(PYTHONPATH=search(site))
    with_files(site, "1.0", **PLUGIN)
    assert project.compile_json(PYTHONPATH=search(site)).ran() == []


def test_a_workspace_among_the_installed_packages_is_tracked(project, tmp_path, pool):
    project = Project(tmp_path / "site-packages/examples", project.store, pool)
    define(project, "return open('n').read()")
    for text in "12":
        project.write("n", text)
        project.compile_json(PYTHONPATH=search(project.root.parent))
    assert project.path("t", "v").read_text() == "2"
    assert_as_clean(project, search(project.root.parent))


@pytest.mark.parametrize("tracker", ["kernel", "hooks"])
def test_a_store_among_the_installed_packages_is_no_package(tmp_path, pool, tracker):
    site = tmp_path / "site-packages"
    project = Project(tmp_path / "project", site / "cache", pool)
    define(project, "return 1")
    variables = {"PYTHONPATH": search(site), "MODELMAKE_TRACKER": tracker}
    assert project.compile_json(**variables).ran() == ["t:custom"]
    (project.store / "notes.txt").write_text("anything")
    assert project.compile_json(**variables).ran() == []


def test_an_http_client_counts_only_if_the_users_own_code_imports_it(project, tmp_path):
    install(site := tmp_path / "site-packages", "1.0", "import urllib3")
    for body, counts in [("import gizmo", False), ("import gizmo, urllib3", True)]:
        define(project, body)
        project.compile_json(PYTHONPATH=search(site))
        assert ("urllib3" in project.manifest("t")["tools"]) == counts


def test_a_git_install_is_tracked_by_its_code(project, tmp_path):
    site, origin = (
        tmp_path / "site-packages",
        '{"url": "https://example.com/g.git", "vcs_info": {"vcs": "git"}}',
    )
    define(project, "import gizmo; return gizmo.N")
    for code in ("N = 1", "N = 22"):
        install(site, "1.0", code, origin)
        project.compile_json(PYTHONPATH=search(site))
    assert project.path("t", "v").read_text() == "22"


def test_an_editable_install_is_tracked_by_its_modules(project, tmp_path):
    (source := tmp_path / "checkout" / "gizmo").mkdir(parents=True)
    (source / "__init__.py").write_text("from gizmo.inner import N")
    define(project, "import gizmo; return gizmo.N")
    for code in ("N = 1", "N = 2"):
        (source / "inner.py").write_text(code)
        project.compile_json(PYTHONPATH=search(source.parent))
    assert project.path("t", "v").read_text() == "2"
