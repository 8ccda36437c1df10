"""The digits pipeline in the runtimes' own formats: export → merge → replace_plugins → engine."""

from importlib.util import find_spec

from modelmake import engine, replace_plugins
from rules._digits_gates import ACCURATE

BATCH = {"batch": (1, 64)}

engine("digits-ort", "digits-fused", backend="onnxruntime", gates=[ACCURATE])

# `make demo` installs none of these extras, so each target is declared only where its own is installed.
if any(map(find_spec, ["tensorrt", "tensorrt_rtx_bindings"])):
    normalized = replace_plugins(
        "digits-normalize", "digits-pipeline", plugin_dir="models/plugins", include=["normalize"]
    )
    engine(
        "digits-tensorrt",
        normalized,
        backend="tensorrt",
        ranges=BATCH,
        plugins=["models/plugins/normalize/tensorrt_plugin.py"],
        gates=[ACCURATE],
    )
if find_spec("openvino"):
    engine("digits-openvino", "digits-pipeline", backend="openvino", gates=[ACCURATE])
if find_spec("executorch"):
    engine("digits-executorch", "digits", backend="executorch", ranges=BATCH, gates=[ACCURATE])
