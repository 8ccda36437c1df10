"""An installed package is a dependency by its version, or by its code where that can change alone."""

import shutil

from tests.core.tracked import define
from tests.projects import search


def install(site, version, code, origin=None):
    """Lay a package out as pip does."""
    shutil.rmtree(site, ignore_errors=True)
    (information := site / f"gizmo_kit-{version}.dist-info").mkdir(parents=True)
    (information / "METADATA").write_text(f"Metadata-Version: 2.1\nName: Gizmo-Kit\nVersion: {version}\n")
    (information / "RECORD").write_text(f"gizmo.py,sha256={code.encode().hex()},{len(code)}\n")
    (site / "gizmo.py").write_text(code)
    if origin:
        (information / "direct_url.json").write_text(origin)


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


def test_a_version_that_is_asked_for_is_tracked(project, tmp_path):
    site = tmp_path / "site-packages"
    define(project, "import importlib.metadata; return importlib.metadata.version('gizmo-kit')")
    for version in ("1.0", "1.1"):
        install(site, version, "")
        project.compile_json(PYTHONPATH=search(site))
    assert project.path("t", "v").read_text() == "1.1"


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
