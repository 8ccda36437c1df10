"""Downloads a file that is named on the command line, or to `load`, where no rule declares it."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.build.manifest import MANIFEST
from modelmake.core.graph.events import Listener
from modelmake.core.settings.options import BuildOptions
from modelmake.rules.base.rule import Artifact, Rule, RuleOptions, Target
from modelmake.rules.inputs.download import download, file_name, is_remote
from modelmake.workspace.run_build import run_build
from modelmake.workspace.standalone import standalone_build


@contextmanager
def local_file(location: str) -> Iterator[Path]:
    """Yield the path of a file. For a URL or an `hf://` location it is a temporary copy, with no pin."""
    if not is_remote(location):
        yield Path(location)
        return
    with TemporaryDirectory(prefix="modelmake-") as folder:
        path = _fetch(location, Path(folder))
        if path.suffix == ".xml":
            # OpenVINO keeps a model's weights beside it.
            _fetch(re.sub(r"\.xml(?=$|[?#@])", ".bin", location, count=1), Path(folder))
        yield path


def _fetch(location: str, folder: Path) -> Path:
    """Download a file into `folder`, with the files that it refers to."""
    names: list[str] = []

    def fetch() -> Target:
        rule = Rule(fetch, "file", {}, RuleOptions)
        is_onnx = file_name(location).lower().endswith(".onnx")
        file = download(rule, "the file", location, is_onnx=is_onnx)
        names.append(file.member)
        return rule.declare(lambda: Artifact(file.output))

    with standalone_build(Path.cwd(), fetch, BuildOptions("off"), Listener()) as build:
        result = run_build(build)
        if not result.ok:
            raise ModelmakeError(result.error or result.targets["file"].error)
        for path in build.outputs.folder("file").iterdir():
            # The manifest is of the download, and says nothing of the model.
            if path.name != MANIFEST:
                shutil.move(path, folder)
    return folder / names[0]
