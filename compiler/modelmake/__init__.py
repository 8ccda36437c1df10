"""A build system for ML model artifacts. The public interface is these names, and `modelmake.dodo`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modelmake.api import build as build
    from modelmake.api import load as load
    from modelmake.core.base.errors import ModelmakeError as ModelmakeError
    from modelmake.core.base.errors import UsageError as UsageError
    from modelmake.core.base.version import __version__ as __version__
    from modelmake.core.graph.results import ActionResult as ActionResult
    from modelmake.core.graph.results import BuildResult as BuildResult
    from modelmake.core.graph.results import TargetResult as TargetResult
    from modelmake.rules.base.rule import Target as Target
    from modelmake.rules.command import command as command
    from modelmake.rules.convert import convert as convert
    from modelmake.rules.custom import custom as custom
    from modelmake.rules.engine import engine as engine
    from modelmake.rules.export import export as export
    from modelmake.rules.keywords.gates import Latency as Latency
    from modelmake.rules.keywords.gates import Metric as Metric
    from modelmake.rules.keywords.gates import Size as Size
    from modelmake.rules.merge import merge as merge
    from modelmake.rules.onnx_file import onnx_file as onnx_file
    from modelmake.rules.optimize import optimize as optimize
    from modelmake.rules.package import package as package
    from modelmake.rules.prefix import prefix as prefix
    from modelmake.rules.quantize import quantize as quantize
    from modelmake.rules.replace_plugins import replace_plugins as replace_plugins
    from modelmake.rules.tflite import tflite as tflite
    from modelmake.rules.transform import transform as transform

# ONNX Runtime reads this as it is imported, which a rules file or the user's program may do before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each is imported on first use, so that a build pays only for the rules that it names.
_HOMES = {
    "ActionResult": "core.graph.results",
    "BuildResult": "core.graph.results",
    "Latency": "rules.keywords.gates",
    "Metric": "rules.keywords.gates",
    "ModelmakeError": "core.base.errors",
    "Size": "rules.keywords.gates",
    "Target": "rules.base.rule",
    "TargetResult": "core.graph.results",
    "UsageError": "core.base.errors",
    "__version__": "core.base.version",
    "build": "api",
    "command": "rules.command",
    "convert": "rules.convert",
    "custom": "rules.custom",
    "engine": "rules.engine",
    "export": "rules.export",
    "load": "api",
    "merge": "rules.merge",
    "onnx_file": "rules.onnx_file",
    "optimize": "rules.optimize",
    "package": "rules.package",
    "prefix": "rules.prefix",
    "quantize": "rules.quantize",
    "replace_plugins": "rules.replace_plugins",
    "tflite": "rules.tflite",
    "transform": "rules.transform",
}

if not TYPE_CHECKING:
    __all__ = [name for name in _HOMES if not name.startswith("_")]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'modelmake' has no attribute {name!r}")
        return getattr(import_module(f"modelmake.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_HOMES)
