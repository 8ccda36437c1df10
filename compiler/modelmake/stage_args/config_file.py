"""A config that is downloaded."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from modelmake.core.graph.action import StageArgs


class ConfigFile(StageArgs, Mapping[str, Any]):
    """The settings in a config file that does not exist until the build runs. A stage reads it as a dict."""

    path: Path
    label: str

    @cached_property
    def _settings(self) -> dict[str, Any]:
        from modelmake.core.inputs.config.load import load_config

        return load_config(self.path, self.label)

    def __getitem__(self, name: str) -> Any:
        return self._settings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)
