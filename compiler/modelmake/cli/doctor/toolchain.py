"""Checks what is installed. A framework is tried in a process of its own, since a broken one can crash."""

import platform
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from modelmake.cli.doctor import tested
from modelmake.cli.doctor.finding import Finding, Status
from modelmake.core.base.extras import how_to_install
from modelmake.core.base.version import __version__
from modelmake.core.inputs import machine
from modelmake.core.settings.context import worker_environment
from modelmake.stages.tflite import environment as onnx2tf

# Each installs the same module, with the same version numbers.
_OTHER_BUILDS = {
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-migraphx", "onnxruntime-qnn"),
    "tensorflow": ("tensorflow-cpu",),
}
_PROBES = {
    "torch": "import torch; print('loads' + f', with CUDA {torch.version.cuda}' * bool(torch.version.cuda))",
    "onnx": "import onnx; print('loads, with opsets up to', onnx.defs.onnx_opset_version())",
    "onnxruntime": "import onnxruntime as ort; print('providers:', ', '.join(ort.get_available_providers()))",
}
_SECONDS_TO_LOAD = 180


def packages() -> Iterator[Finding]:
    yield Finding("modelmake", "ok", __version__)
    python, release = f"{platform.python_version()} at {sys.executable}", "{}.{}".format(*sys.version_info)
    if release in tested.PYTHONS:
        yield Finding("python", "ok", python)
    else:
        remedy = "If a package is missing or fails for it, use a tested Python."
        yield Finding("python", "warning", f"{python}; tested: {_range(tested.PYTHONS)}", remedy)
    if _version("modelmake") is None:
        detail = "modelmake is not installed as a package, so the versions that it needs are unknown"
        yield Finding("versions", "warning", detail, "In a clone of modelmake, run: pip install .")
    for requirement in _requirements(""):
        yield _package(requirement, "fault")


def extras() -> Iterator[Finding]:
    """An old package of an extra is only a warning, since it may be there for something else."""
    offered = metadata.metadata("modelmake").get_all("Provides-Extra", []) if _version("modelmake") else []
    for extra in sorted(set(offered) - {"dev"}):
        needed = {r.name: r for r in _requirements(extra)}.values()
        missing = [requirement.name for requirement in needed if not _builds(requirement.name)]
        if extra == "tensorrt" and (version := _version("tensorrt")):
            yield Finding(extra, "ok", f"tensorrt {version}")
        elif not needed:
            yield Finding(extra, "absent", f"not for {platform.system()}")
        elif missing:
            yield Finding(extra, "absent", f"lacks {', '.join(missing)}", how_to_install(extra))
        elif wrong := [f for r in needed if (f := _package(r, "warning")).status != "ok"]:
            yield from (f._replace(name=extra, detail=f"{f.name} {f.detail}") for f in wrong)
        elif limits := [limit for r in needed if (limit := _torch_limit(extra, r.name))]:
            yield from limits
        else:
            builds = (build for requirement in needed for build in _builds(requirement.name).items())
            yield Finding(extra, "ok", ", ".join(f"{name} {version}" for name, version in builds))
    if onnx2tf.python().exists():
        yield Finding("onnx2tf", "ok", str(onnx2tf.python().parent.parent))
    else:
        detail = "it is installed when an ONNX model is first turned into TFLite"
        yield Finding("onnx2tf", "absent", detail, "To do that now, run: compile setup onnx2tf")


def runtimes() -> Iterator[Finding]:
    with ThreadPoolExecutor(len(_PROBES)) as threads:
        yield from threads.map(_load, filter(_builds, _PROBES))
    gpu = machine.describe("gpu", worker_environment())
    if fault := machine.fault_in(gpu):
        yield Finding("gpu", "warning", fault, "Check the driver with nvidia-smi.")
    elif gpu:
        yield Finding("gpu", "ok", gpu)
    else:
        yield Finding("gpu", "absent", "no CUDA device, so TensorRT engines cannot be run here")


def _requirements(extra: str) -> Iterator[Requirement]:
    """What an extra adds on this platform. With no extra, what modelmake always needs."""
    for text in (_version("modelmake") and metadata.requires("modelmake")) or ():
        requirement = Requirement(text)
        marker = requirement.marker
        is_always = marker is None or marker.evaluate({"extra": ""})
        if (marker and not is_always and marker.evaluate({"extra": extra})) if extra else is_always:
            if canonicalize_name(requirement.name) == "modelmake":
                yield from (inner for other in sorted(requirement.extras) for inner in _requirements(other))
            else:
                yield requirement


def _package(requirement: Requirement, if_wrong: Status) -> Finding:
    name, needed = requirement.name, _range(requirement.specifier)
    builds = _builds(name)
    if not builds:
        return Finding(name, if_wrong, "not installed", f"Run: pip install {shlex.quote(name + needed)}")
    for build, version in builds.items():
        if not _is_within(version, requirement.specifier):
            remedy = f"Run: pip install {shlex.quote(build + needed)}"
            return Finding(
                build, if_wrong, f"{version} is outside the range that modelmake needs, {needed}", remedy
            )
    if len(builds) > 1:
        remedy = f"Run: pip uninstall {' '.join(builds)}. Then install one of them."
        return Finding(name, "warning", f"{' and '.join(builds)} overwrite each other's files", remedy)
    return _torch(version) if name == "torch" else Finding(build, "ok", f"{version} (needs: {needed})")


def _torch(version: str) -> Finding:
    """Any release is allowed. The internals that modelmake uses may differ in one after the last tested."""
    if Version(version).public in tested.TORCH:
        return Finding("torch", "ok", f"{version} (tested)")
    detail = f"{version} is not tested; these are: {', '.join(tested.TORCH)}"
    if Version(version).release[:2] <= Version(tested.TORCH[-1]).release[:2]:
        return Finding("torch", "ok", detail)
    remedy = f"Exports are verified all the same. To test it: make test-torch TORCH={Version(version).public}"
    return Finding("torch", "warning", detail, remedy)


def _torch_limit(extra: str, name: str) -> Finding | None:
    """A warning if a package of an extra does not allow the installed torch."""
    torch = _version("torch")
    for text in (torch and _version(name) and metadata.requires(name)) or ():
        needs = Requirement(text)
        applies = needs.name == "torch" and (needs.marker is None or needs.marker.evaluate({"extra": ""}))
        if applies and torch and not _is_within(torch, needs.specifier):
            wanted = f"torch{_range(needs.specifier)}"
            remedy = f"Upgrade {name}, or use an environment with {wanted} for these targets."
            return Finding(extra, "warning", f"{name} needs {wanted}, and this is {torch}", remedy)
    return None


def _is_within(version: str, allowed: SpecifierSet) -> bool:
    try:
        return allowed.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def _range(specifiers: SpecifierSet) -> str:
    return ",".join(sorted(map(str, specifiers), reverse=True))


def _builds(name: str) -> dict[str, str]:
    """The version of each installed package that can serve as `name`."""
    return {build: version for build in (name, *_OTHER_BUILDS.get(name, ())) if (version := _version(build))}


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _load(name: str) -> Finding:
    remedy = f"Install it again: pip install --force-reinstall {next(iter(_builds(name)))}"
    try:
        ended = subprocess.run(
            [sys.executable, "-P", "-c", _PROBES[name]],
            env=worker_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_LOAD,
        )
    except subprocess.TimeoutExpired:
        return Finding(name, "fault", f"it has not loaded after {_SECONDS_TO_LOAD} s", remedy)
    if ended.returncode < 0:
        return Finding(
            name, "fault", f"it crashes as it loads: {signal.strsignal(-ended.returncode)}", remedy
        )
    last_line = (ended.stderr if ended.returncode else ended.stdout).strip().rpartition("\n")[2]
    if ended.returncode:
        return Finding(name, "fault", f"it does not load: {last_line}", remedy)
    return Finding(name, "ok", last_line or "loads")
