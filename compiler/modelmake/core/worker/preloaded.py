"""What a fork server has imported. It counts as read by every worker that the server forks."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from modelmake.core.base.stamps import stamp
from modelmake.core.inputs.module_paths import is_user_file, site_folders
from modelmake.core.inputs.packages import installed

_VARIABLES_AT_BOOT = frozenset(os.environ)


@dataclass(frozen=True)
class Preloaded:
    """The modules, files and variables that a fork server holds."""

    at_boot: frozenset[str]
    """The modules that Python and `.pth` files had loaded, which no stage asked for."""
    packages: str
    """The stamp of the installed packages, from before anything was imported."""
    modules: tuple[str, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The files of editable installs, with their stamps."""
    variables: frozenset[str] = frozenset()
    """The environment variables that those imports set. All others come from the request."""
    is_usable: bool = True
    """False if an import failed, or started a thread, which a forked worker would lack."""

    def extended(self, *, is_usable: bool = True) -> "Preloaded":
        """A copy that also has all that this process has imported since."""
        # Worked out here, this is not worked out again in each worker.
        site_folders()
        modules = {name: module for name, module in sys.modules.items() if name not in self.at_boot}
        tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
        files = (getattr(module, "__dict__", {}).get("__file__") for module in modules.values())
        stamps = {file: stamp(file) for file in files if isinstance(file, str) and is_user_file(file)}
        return replace(
            self,
            modules=tuple(tops),
            files={**stamps, **self.files},
            variables=frozenset(os.environ.keys() - _VARIABLES_AT_BOOT),
            is_usable=self.is_usable and is_usable,
        )

    def is_outdated(self) -> bool:
        """Whether a worker would run old code, and have its result recorded for the new."""
        return installed().stamp != self.packages or any(stamp(f) != old for f, old in self.files.items())
