"""A private name of torch that is missing, or has stopped working, stops only the feature that needs it.

Where the trace itself needs it, the public exporter takes over.
"""

import ast
import pkgutil
import re
import sys
from pathlib import Path

import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import Call, Checkpoint, CheckpointArgs, CodeSource, TraceArgs
from modelmake.stages import torch_private
from modelmake.stages.torch_private import UnsupportedLibrary
from tests.stages.export.exports import LINEAR, Exports, RecordingJob

MODELS = """
import torch
from torch import nn

from tests.stages.custom_operator import double

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x)

class BranchOnSize(Plain):
    def forward(self, x):
        return self.fc(x) if x.shape[0] > 100 else x + 1

class BranchOnWeight(Plain):
    def forward(self, x):
        return self.fc(x) if self.fc.bias.sum() < 100 else x

class OwnLoading(Plain):
    def _load_from_state_dict(self, *args):
        super()._load_from_state_dict(*args)

class Phase(Plain):
    def forward(self, x):
        return torch.complex(self.fc(x), x).angle()

class RunningProduct(nn.Module):
    def forward(self, x):
        return x.cumprod(0)

TABLE = {double: lambda x: x + x}

class Custom(nn.Module):
    def forward(self, x):
        return double(x)
"""


@pytest.fixture
def export(job, tmp_path, monkeypatch):
    """Runs the `trace` stage in this process on a class of MODELS, and returns its job."""
    import torch

    from modelmake.stages.export import trace, translations
    from modelmake.stages.torch.checkpoint import stage
    from tests.stages import custom_operator  # noqa: F401  (If net.py imported it first, it would be unloaded.)

    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(MODELS)

    def export(name, rows=2, weights=False, table=None, **source):
        recording = RecordingJob(job.store, job.scratch, job.log_folder)
        if weights:
            torch.save({"fc.weight": torch.rand(4, 4), "fc.bias": torch.rand(4)}, path := tmp_path / "net.pt")
            parts = stage.run(job, CheckpointArgs(path=path, label="net.pt", key=None, trust_pickle=False))
            source["checkpoint"] = Checkpoint(**parts, label="net.pt", strict=True, is_chosen=False)
        args = TraceArgs(
            model=CodeSource(code=f"net.py:{name}", **source),
            call=Call(inputs=[{"place": ["x"], "dtype": "float32", "dims": [rows, 4]}]),
            opset=20,
            export_params=True,
            keep_initializers_as_inputs=False,
            optimize=False,
            report=False,
            profile=False,
            dump_exported_program=False,
            custom_translation_table=table,
        )
        recording.outputs = trace.run(recording, args)
        assert recording.outputs["graph"].files
        return recording

    export.forget_registry = translations._standard_registry.cache_clear
    return export


@pytest.fixture
def hide(monkeypatch):
    """Takes a name away from modelmake alone. Torch itself could not run without most of them."""

    def hide(hidden, replacement=None):
        def look_up(owner, name, *default):
            if name == hidden and replacement:
                return replacement
            return getattr(object() if name == hidden else owner, name, *default)

        for module in pkgutil.iter_modules(torch_private.__path__):
            monkeypatch.setattr(getattr(torch_private, module.name), "getattr", look_up, raising=False)

    return hide


def assert_stops(run, name, feature, library="torch"):
    with pytest.raises(UnsupportedLibrary) as caught:
        run()
    cause, remedy = str(caught.value).splitlines()
    assert feature in cause and name in cause and sys.modules[library].__version__ in cause
    assert f"install an older {library}" in remedy


FEATURES = {
    "Loop": ({"name": "RunningProduct", "rows": "n"}, ["SymbolicTensor", "OpRecorder", "current_tracer"]),
    "dtype=": ({"name": "Plain", "dtype": "float64"}, ["_apply"]),
    "modules' versions": ({"name": "OwnLoading", "weights": True}, ["_metadata"]),
    "custom_op": ({"name": "Custom", "table": "net.py:TABLE"}, ["_opoverload"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("feature", FEATURES)
def test_a_missing_name_stops_only_its_feature(export, hide, feature):
    keywords, names = FEATURES[feature]
    export(**keywords)
    for name in names:
        hide(name)
        assert_stops(lambda: export(**keywords), name, feature)
        assert export("Plain", weights=True).consulted == {}


def assert_falls_back(job, name, *, doubt=None):
    """The trace says why it took the public exporter, and is keyed on every weight."""
    (warning,) = (text for text in job.warnings if "public exporter" in text)
    assert name in warning and sys.modules["torch"].__version__ in warning
    assert job.consulted.keys() == {"fc.weight", "fc.bias"}
    doubts = job.outputs["notes"].data.get("doubts", [])
    assert [doubt in text for text in doubts] == ([True] if doubt else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["export", "_capture_strategy", "DisableTorchFunction", "tree_leaves", "ONNXRegistry", "OnnxDecompMeta"],
)
def test_without_a_name_that_every_trace_needs_the_public_exporter_is_used(export, hide, name):
    if name in ("ONNXRegistry", "OnnxDecompMeta"):
        export.forget_registry()
    hide(name)
    assert_falls_back(export("Plain", rows="n", weights=True), name)


@pytest.mark.slow
def test_so_it_is_if_a_private_function_takes_other_arguments(export, hide):
    hide("export", replacement=lambda model, inputs, *, settings: None)
    job = export("BranchOnSize", rows="n", weights=True)
    assert_falls_back(job, "has changed")
    assert job.outputs["graph"].data["dimensions"]["n"]["edges"] == (101,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_expr", "backed_size_oblivious"])
def test_if_branches_on_sizes_cannot_be_seen_that_is_a_doubt(export, hide, name):
    hide(name)
    assert_falls_back(export("BranchOnSize", rows="n", weights=True), name, doubt="a branch on a size")


@pytest.mark.slow
def test_a_correction_that_the_public_exporter_cannot_take_is_a_doubt(export, hide):
    hide("export")
    assert_falls_back(export("Phase", weights=True), "export", doubt="aten.angle")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_version"])
def test_a_weights_value_that_cannot_be_given_to_a_branch_is_in_the_key(export, hide, name):
    assert export("BranchOnWeight", weights=True).consulted.keys() == {"fc.bias"}
    hide(name)
    job = export("BranchOnWeight", weights=True)
    assert job.consulted.keys() == {"fc.weight", "fc.bias"} and name in job.warnings[0]


@pytest.mark.slow
def test_a_build_on_a_release_that_has_moved_its_names_is_right_and_not_stale(project):
    import numpy as np

    exports = Exports(project)
    moved = """
        from torch.onnx._internal.exporter import _core

        _core.export = lambda *args, plain=_core.export, **kwargs: plain(*args, **kwargs)
        _core.export.__signature__ = __import__("inspect").signature(lambda settings: None)
    """
    exports.code(moved, LINEAR.replace("self.fc(x)", "nn.functional.logsigmoid(self.fc(x) - 200)"))
    with pytest.MonkeyPatch.context() as patch:
        # The test runs the model's file too, and gets its own exporter back afterwards.
        patch.setattr("torch.onnx._internal.exporter._core.export", None)
        for seed in (1, 2):
            report = exports.build(weights=exports.save(state := exports.state(seed)))
            assert report.ran("trace") == ["net"]
            assert "torch's public exporter is used" in report.warnings["net"][0]
            assert project.manifest("net")["verification"]["status"] == "passed"
            exports.assert_matches(exports.eager(state))
    assert np.isfinite(exports.run(x=np.zeros((1, 4), "float32"))[0]).all()


@pytest.mark.slow
def test_a_trace_that_no_hook_can_watch_depends_on_every_weight(project):
    exports = Exports(project)
    only_dynamo = "assert torch.compiler.is_dynamo_compiling() or not torch.compiler.is_exporting()"
    exports.code(LINEAR.replace("return", f"{only_dynamo}; return"))
    for seed in (1, 2):
        report = exports.build(weights=exports.save(exports.state(seed)))
    assert "only TorchDynamo" in report.reason("net", "trace")


@pytest.mark.slow
def test_a_registry_that_ignores_a_correction_is_noticed(export, monkeypatch):
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    register = ONNXRegistry._register
    monkeypatch.setattr(
        ONNXRegistry, "_register", lambda self, op, entry: entry.is_custom or register(self, op, entry)
    )
    export.forget_registry()
    assert_falls_back(export("Plain", weights=True), "_register")


@pytest.mark.slow
def test_a_guard_hook_that_torch_does_not_call_is_noticed(export, monkeypatch):
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    unpatchable = property(ShapeEnv._log_guard.__get__, lambda *_: None)
    monkeypatch.setattr(ShapeEnv, "_log_guard", unpatchable)
    assert_falls_back(export("BranchOnSize", rows="n", weights=True), "_log_guard", doubt="a branch")
    assert export("BranchOnSize", weights=True).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["TorchDispatchMode", "_push_mode", "is_fake", "a mode that is never called"]
)
def test_if_weights_cannot_be_followed_the_graph_depends_on_all_of_them(export, hide, name):
    import torch

    class Deaf(torch.utils._python_dispatch.TorchDispatchMode):
        def __init_subclass__(cls):
            cls.__torch_dispatch__ = lambda self, func, types, args, kwargs=None: func(*args, **kwargs or {})

    if name.isidentifier():
        hide(name)
    else:
        hide("TorchDispatchMode", replacement=Deaf)
    consulted = export("Plain", weights=True).consulted
    assert consulted.keys() == {"fc.weight", "fc.bias"}
    assert "linking new weights without a new trace needs" in consulted["fc.bias"]
    assert torch.__version__ in consulted["fc.bias"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_load_from_state_dict", "_load_state_dict_pre_hooks"])
def test_loading_code_that_cannot_be_inspected_counts_as_the_models_own(export, hide, name):
    hide(name)
    assert "modules' versions" in export("Plain", weights=True).consulted["modules"]


@pytest.mark.slow
def test_a_message_does_without_a_missing_name(export, hide):
    assert "random initial values" in export("Plain").warnings[0]
    hide("_has_storage")
    assert export("Plain").warnings == []
    for name in ("_schema", "_name"):
        hide(name)
        with pytest.raises(StageError, match=r"the operator private_names\W+double\S* has no translation"):
            export("Custom")


@pytest.mark.slow
def test_names_that_no_plain_export_needs(export, hide):
    import transformers

    for name, feature, run in (
        ("tree_unflatten", ".pt2", lambda: torch_private.tree_unflatten([], None)),
        ("_schema", "ExecuTorch", lambda: torch_private.require_operator_schemas("ExecuTorch")),
    ):
        hide(name)
        assert_stops(run, name, feature)
        export("Plain")
    hide("_model_mapping")
    assert_stops(
        lambda: torch_private.classes_by_config(transformers.AutoModel),
        "_model_mapping",
        "task=",
        "transformers",
    )
    for name in ("get_checkpoint_conversion_mapping", "SUPPORTED_NODES", "_orig_mod"):
        hide(name)
        torch_private.preload_checkpoint_conversions()
        export("Plain")


@pytest.mark.slow
def test_a_torchscript_file_is_an_input_whichever_private_function_opens_it(project, monkeypatch):
    import torch

    monkeypatch.setenv("MODELMAKE_TRACKER", "hooks")
    project.write(
        "step.py",
        """
        import torch

        def run(out):
            # As if torch had moved to a function that modelmake does not know.
            torch._C.import_ir_module = torch._C.import_ir_module.__wrapped__
            (out / "size").write_text(str(torch.jit.load("net.pt").weight.numel()))
        """,
    )
    project.rules("custom('step', 'step.py:run')")
    for size in (2, 3):
        torch.jit.script(torch.nn.Linear(size, 1)).save(project / "net.pt")
        project.build()
        assert project.output("step")["size"] == str(size).encode()


# Names in the files that `torch.save` writes, which do not change with the installed version.
CHECKPOINT_FORMAT = re.compile(r"_metadata|_extra_state|_modules|_parameters|torch\._utils\._rebuild_\w+")
# Names of Python's own and of other libraries.
OTHERS = {
    *("_replace", "_fields", "_make", "_getframe", "_current_frames", "_codecs."),
    *("numpy._core.multiarray.", "_get_all_tensors"),
}


def private_names(source):
    """The names with a leading underscore that a module imports, or looks up on an object not its own."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "super()"):
            names = [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            names = [str(node.value)]
        yield from (name for name in names if re.search(r"(^|\.)_[a-zA-Z]", name))


def test_no_other_module_uses_a_private_name():
    own = Path(torch_private.__file__).parent
    used = {name for path in own.glob("*.py") for name in private_names(path.read_text())}
    assert {"_log_guard", "torch.utils._pytree", "_C"} <= used
    found, checked = {}, 0
    for path in own.parents[1].rglob("*.py"):
        source = path.read_text()
        uses_torch = re.search(r"^ *(import|from) (torch|transformers|onnxscript)\b", source, re.MULTILINE)
        if path.parent == own or not (uses_torch or "torch_private" in source):
            continue
        checked += 1
        names = set(private_names(source)) - OTHERS
        if path.parent.name == "checkpoint":
            names = {name for name in names if not CHECKPOINT_FORMAT.fullmatch(name)}
        # Parts of the names that modelmake makes up, as in f"{name}_dim_{axis}".
        if names := names - {"_dim_"}:
            found[path.name] = names
    assert checked > 30
    assert found == {}


def test_the_registry_is_torchs_own_though_no_source_is_parsed_for_it():
    def entries(registry):
        return {
            operator: [(entry.onnx_function, entry.is_complex, str(entry.signature)) for entry in found]
            for operator, found in registry.functions.items()
        }

    ours = torch_private.Registry.standard(20).native
    assert entries(ours) == entries(type(ours).from_torchlib(20))
