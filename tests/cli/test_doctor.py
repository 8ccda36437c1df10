import json
import os
import re
import tomllib

import pytest

from modelmake.cli.doctor import places, tested, toolchain
from tests.projects import REPOSITORY, search
from tests.servers import Server, free_ports

SECRETS = {"MODELMAKE_REMOTE_TOKEN": "token-9f2c", "MODELMAKE_REMOTE_KEY": "key-77ab"}


def statuses(findings):
    findings = list(findings)
    assert all(finding.remedy for finding in findings if finding.status in ("warning", "fault"))
    return {finding.name: finding.status for finding in findings}


def install(project, name, version):
    project.write(f"site/{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")


@pytest.fixture
def server(project, monkeypatch):
    with Server() as server:
        monkeypatch.setenv("MODELMAKE_REMOTE", server.url.replace("://", "://me:password-51@") + "/cache")
        for name, value in SECRETS.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.slow
def test_a_sound_machine_passes_with_no_project_and_no_framework_in_the_doctors_process(project, tmp_path):
    (tmp_path / "empty").mkdir()
    done = project.compile(
        "doctor", cwd=tmp_path / "empty", PYTHONPROFILEIMPORTTIME="1", MODELMAKE_TRACKER="hooks"
    )
    assert "CPUExecutionProvider" in done.stdout
    assert "compile init" in done.stdout
    assert "Python's hooks only, since MODELMAKE_TRACKER is set to hooks" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint({"numpy", "onnx", "onnxruntime", "torch"})
    assert not project.store.exists()


def test_a_wrong_version_and_a_broken_framework_are_faults_with_remedies(project):
    install(project, "onnx", "1.12.0")
    project.write("site/torch.py", "import os; os.kill(os.getpid(), 9)")
    project.write("site/onnx.py", "raise ImportError('libprotobuf.so: no such file')")
    project.write("site/onnxruntime.py", "get_available_providers = lambda: ['OddProvider']")
    document = json.loads(
        project.compile("doctor", "--json", status=1, PYTHONPATH=search(project / "site")).stdout
    )
    faults = {(c["group"], c["name"]): c for c in document["checks"] if c["status"] == "fault"}
    assert not document["ok"]
    assert list(faults) == [("packages", "onnx"), ("runtimes", "torch"), ("runtimes", "onnx")]
    assert faults["packages", "onnx"]["remedy"].startswith("Run: pip install 'onnx>=1.")
    assert "crashes" in faults["runtimes", "torch"]["detail"]
    assert "libprotobuf.so" in faults["runtimes", "onnx"]["detail"]


def test_extras_and_other_builds_of_a_package(project, monkeypatch):
    install(project, "onnxruntime_gpu", "1.32.0")
    install(project, "obstore", "0.1")
    needs = ["onnxruntime>=1.32", "gone>=1", 'obstore>=0.12; extra == "s3"', 'lost; extra == "hf"']
    lines = [f"Requires-Dist: {need}" for need in [*needs, 'modelmake[hf]; extra == "tflite"']]
    lines += [f"Provides-Extra: {extra}" for extra in ("s3", "hf", "tflite")]
    project.write("site/modelmake-1.dist-info/METADATA", "\n".join(["Name: modelmake", "Version: 1", *lines]))
    monkeypatch.syspath_prepend(project / "site")
    assert statuses(toolchain.packages()).items() >= {"onnxruntime": "warning", "gone": "fault"}.items()
    assert (
        statuses(toolchain.extras()).items() >= {"s3": "warning", "hf": "absent", "tflite": "absent"}.items()
    )


@pytest.mark.parametrize(
    ("version", "status", "words"),
    [
        ("2.13.0+cu130", "ok", "(tested)"),
        ("2.13.7", "ok", "is not tested"),
        ("3.1.0", "warning", "is not tested"),
        ("2.8.0", "fault", "outside the range"),
    ],
)
def test_only_a_torch_that_was_tested_is_called_so(project, monkeypatch, version, status, words):
    install(project, "torch", version)
    needs = 'Requires-Dist: torch>=2.9\nRequires-Dist: lite; extra == "tflite"\nProvides-Extra: tflite'
    project.write("site/modelmake-1.dist-info/METADATA", f"Name: modelmake\nVersion: 1\n{needs}")
    project.write("site/lite-1.dist-info/METADATA", "Name: lite\nVersion: 1\nRequires-Dist: torch<3")
    monkeypatch.syspath_prepend(project / "site")
    (found,) = (finding for finding in toolchain.packages() if finding.name == "torch")
    assert found.status == status and words in found.detail
    assert statuses(toolchain.extras())["tflite"] == ("warning" if version == "3.1.0" else "ok")


def test_the_readme_names_the_tested_releases_and_installs_over_no_torch():
    readme = (REPOSITORY / "README.md").read_text()
    (limit,) = re.findall(r"^- It needs.*?(?=^- )", readme, re.MULTILINE | re.DOTALL)
    assert sorted(set(re.findall(r"\b2\.\d+\.\d+", limit))) == sorted(tested.TORCH)
    assert re.search(r"^torch==(.*)", (REPOSITORY / "constraints.txt").read_text(), re.M)[1] in tested.TORCH
    needs = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"torch>={tested.TORCH[0].rpartition('.')[0]}" in needs
    assert re.findall(r"^pip install .*", readme, re.MULTILINE) == ['pip install "path/to/modelmake[hf]"']


def test_a_project_that_cannot_be_built(project):
    project.rules('command("net", ["no-such-program", "{out}"])')
    project.write("build", "a file")
    assert statuses(places.project(project.root)) == {
        "build folder": "fault",
        "rules": "ok",
        "targets": "fault",
    }
    project.rules("custom(")
    assert statuses(places.project(project.root))["rules"] == "fault"


def test_a_store_that_cannot_be_written(project, monkeypatch):
    assert statuses(places.store())["folder"] == "ok"
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(project.write("file", "") / "store"))
    assert statuses(places.store()) == {"folder": "fault"}


def test_a_remote_is_read_and_written_but_in_read_mode_only_read(server, monkeypatch):
    for _ in range(2):
        assert statuses(places.remote()) == {"settings": "ok", "read": "ok", "write": "ok"}
    assert len(server.objects) == 1
    server.take()
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    assert statuses(places.remote()) == {"settings": "ok", "read": "ok", "write": "absent"}
    assert [request.method for request in server.take()] == ["GET"]


@pytest.mark.parametrize(
    ("method", "status", "check", "words"),
    [
        ("GET", 401, "read", "401"),
        ("GET", 200, "read", "login page"),
        ("PUT", 403, "write", "403"),
        ("PUT", 200, "write", "does not give it back"),
    ],
)
def test_a_remote_that_fails_is_told_with_no_secret(server, method, status, check, words):
    server.fault = lambda request: request.method == method and request.answer(status, str(SECRETS).encode())
    found = list(places.remote())
    assert statuses(found)[check] == "fault"
    assert words in found[-1].detail
    assert not any(secret in str(found) for secret in ("password-51", *SECRETS.values()))


def test_a_remote_that_never_answers_is_given_up_on(server, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_TIMEOUT", "0.2")
    server.fault = lambda request: server.closing.wait()
    assert statuses(places.remote()) == {"settings": "ok", "read": "fault"}


def test_a_remote_that_is_not_there(project, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    for address in (f"http://127.0.0.1:{free_ports()[0]}", str(project / "typo")):
        monkeypatch.setenv("MODELMAKE_REMOTE", address)
        assert statuses(places.remote())["read"] == "fault"
    assert not os.path.exists(project / "typo")
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "reed")
    assert statuses(places.remote()) == {"settings": "fault"}
