"""The files of a package, as a format collects them."""

from collections.abc import Mapping

from modelmake.core.store.bundle import StoredFile
from modelmake.stages.package.variants import Variant


class Layout:
    def __init__(self) -> None:
        self.graphs: dict[str, dict[str, str]] = {}
        """The path of each graph, by its variant's precision and then by its part."""
        self._models: dict[str, StoredFile] = {}
        self._others: dict[str, StoredFile] = {}

    def add_graph(
        self, variant: Variant, part: str, files: Mapping[str, StoredFile], folder: str = ""
    ) -> None:
        """Add the files of one part, of which the graph's comes first. A `folder` ends in "/"."""
        self.graphs.setdefault(variant.precision, {})[part] = folder + next(iter(files))
        self._models |= {folder + name: file for name, file in files.items()}

    def add(self, files: Mapping[str, StoredFile], folder: str = "") -> None:
        self._others |= {folder + name: file for name, file in files.items()}

    def files(self) -> dict[str, StoredFile]:
        """All the files, with the first variant's first graph in front."""
        return self._models | {
            name: f for name, f in sorted(self._others.items()) if name not in self._models
        }
