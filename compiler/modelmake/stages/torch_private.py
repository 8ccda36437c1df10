"""The only module that uses private names of torch and the libraries on it, which a release may change.

Each name is looked up when it is needed, so a missing one stops only its own feature. A function that
correctness depends on then raises `UnsupportedLibrary`, and one that only improves a message does without.
A hook that could stop working silently checks that it was called. An export answers that error by going
through `export/public_exporter.py`.

Importing this module imports none of them.
"""

import importlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from copy import copy
from functools import cache, partial, partialmethod, wraps
from inspect import signature
from traceback import walk_stack, walk_tb
from typing import Any

from modelmake.core.base.errors import StageError

_TRACING = "tracing a model"
_EXPORTING = "exporting to ONNX"
_TRANSLATING = "translating operators to ONNX"
_GUARDS = "finding what a model assumes about its dynamic dimensions"
_RELINKING = "linking new weights without a new trace"
_REFITTING = "making a template to refit"
_WEIGHT_VALUES = "tracing a model whose Python code reads a weight's value"
_LOOPS = "translating an operator that needs an ONNX Loop"

_EXPORTER = "torch.onnx._internal.exporter"


class UnsupportedLibrary(StageError):
    """The installed torch or transformers lacks a private name, or the name no longer does what it did."""


def _unsupported(library: str, name: str, feature: str, problem: str = "lacks") -> UnsupportedLibrary:
    version = importlib.import_module(library).__version__
    return UnsupportedLibrary(
        f"{feature} needs {name}, which {library} {version} {problem}.\n"
        f"Upgrade modelmake, or install an older {library}."
    )


def _find(module: str, name: str, feature: str) -> Any:
    """Look up `name` in `module`. This runs for each operator, so a loaded module is not imported again."""
    try:
        return getattr(sys.modules.get(module) or importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise _unsupported(module.partition(".")[0], f"{module}.{name}", feature) from error


def _attribute(owner: object, name: str, feature: str, library: str = "torch") -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        kind = owner if isinstance(owner, type) else type(owner)
        raise _unsupported(library, f"{kind.__name__}.{name}", feature) from error


@contextmanager
def _calling(name: str, feature: str) -> Iterator[None]:
    """A context for calls of `name` whose arguments are all ours, so that a refusal means it has changed."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise _unsupported("torch", name, feature, "has changed") from error


def _torch() -> Any:
    return importlib.import_module("torch")


def _is_early_torch() -> bool:
    return bool(_torch().__version__ < (2, 13))


# Nested containers


def tree_leaves(value: object) -> list[Any]:
    leaves: list[Any] = _find("torch.utils._pytree", "tree_leaves", _TRACING)(value)
    return leaves


def tree_map_only(kind: type, function: Callable[[Any], Any], value: object) -> Any:
    return _find("torch.utils._pytree", "tree_map_only", _WEIGHT_VALUES)(kind, function, value)


def tree_unflatten(leaves: Iterable[Any], spec: object) -> Any:
    return _find("torch.utils._pytree", "tree_unflatten", "reading the inputs of a .pt2 file")(leaves, spec)


def registered_container(kind: type) -> Any:
    """The `flatten_fn` and `unflatten_fn` that were registered with torch for a class, or None.

    Without torch's table no class is a container, and a model that returns one is refused by its type.
    """
    return getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {}).get(kind)


# Tensors, and the functions that run on them


def without_function_modes() -> AbstractContextManager[None]:
    """A context in which no `__torch_function__` is called."""
    context: AbstractContextManager[None] = _find("torch._C", "DisableTorchFunction", _TRACING)()
    return context


def is_fake(tensor: object) -> bool:
    return bool(_find("torch._subclasses.fake_tensor", "is_fake", _RELINKING)(tensor))


def fake_tensors() -> AbstractContextManager[Any]:
    """A context in which each new tensor has a shape and no values. It can be entered again."""
    mode = _find("torch._subclasses.fake_tensor", "FakeTensorMode", "exporting a model with a cache")
    context: AbstractContextManager[Any] = mode(allow_non_fake_inputs=True)
    return context


def has_storage(tensor: object) -> bool:
    return bool(_find("torch._C", "_has_storage", "finding weights that nothing loads")(tensor))


def runs_own_operators(tensor: object) -> bool:
    """Whether a tensor is of a subclass that handles operators itself, out of sight of `operator_hook`."""
    return type(tensor).__torch_dispatch__ is not _torch().Tensor.__torch_dispatch__  # type: ignore[attr-defined]


def write_count(tensor: object) -> int | None:
    """How often a tensor was changed in place. `real_tensors` refuses to go on if torch does not count."""
    return getattr(tensor, "_version", None)


@contextmanager
def real_tensors() -> Iterator[None]:
    """Suspend a trace, so that the block computes with real values."""
    with (
        _find("torch._subclasses.fake_tensor", "unset_fake_temporarily", _WEIGHT_VALUES)(),
        _find("torch.utils._python_dispatch", "_disable_current_modes", _WEIGHT_VALUES)(),
        without_function_modes(),
    ):
        with _torch().inference_mode(False):
            probe = _torch().zeros(1)
            if write_count(probe) == write_count(probe.add_(1)):
                raise _unsupported("torch", "Tensor._version", _WEIGHT_VALUES, "does not keep")
        yield


@contextmanager
def operator_hook(run: Callable[[Any, tuple[Any, ...], Mapping[str, Any]], Any]) -> Iterator[None]:
    """A context in which this thread calls `run(operator, args, kwargs)` in place of each ATen operator."""
    base, push, pop = (
        _find("torch.utils._python_dispatch", name, _RELINKING)
        for name in ("TorchDispatchMode", "_push_mode", "_pop_mode")
    )

    class Mode(base):  # type: ignore[misc, valid-type]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with without_function_modes():
                return run(func, args, kwargs or {})

    # `with Mode()` also saves and restores global flags, which threads that overlap would leave wrong.
    # The mode is held, since torch 2.9 frees it as it pops it, and then returns it.
    push(_held := Mode())
    try:
        yield
    finally:
        pop()


def check_operator_hook() -> None:
    """Raise `UnsupportedLibrary` unless `operator_hook` sees an operator, and all that goes with it works."""
    seen: list[bool] = []

    def run(operator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        seen.extend(is_fake(leaf) or has_storage(leaf) for leaf in tree_leaves(args))
        return operator(*args, **kwargs)

    probe = _torch().zeros(1)
    with _calling("TorchDispatchMode", _RELINKING), operator_hook(run):
        probe.neg()
    if not seen:
        raise _unsupported("torch", "TorchDispatchMode.__torch_dispatch__", _RELINKING, "does not call")


# Operators


def is_cast(operator: Any) -> bool:
    """Whether an ATen operator is the one behind `Tensor.to`."""
    return str(operator.overloadpacket) == "aten._to_copy"


def is_shape_as_tensor(function: object) -> bool:
    """Whether a function is the one that gives a tensor's shape as a tensor, for code that is traced."""
    return getattr(function, "__name__", "") == "_shape_as_tensor"


def is_inference_batch_norm(operator: object) -> bool:
    return str(operator) == "aten._native_batch_norm_legit_no_training.default"


def is_assertion(operator: object) -> bool:
    return str(operator) in (
        "aten._assert_scalar.default",
        "aten._assert_async.msg",
        "aten.sym_constrain_range_for_size.default",
    )


def is_operator(value: object) -> bool:
    """Whether a value is one overload of an operator, such as `aten.add.Tensor`."""
    return isinstance(value, type(_torch().ops.aten.add.Tensor))


def overloads(operator: Any) -> list[Any]:
    """The overloads of `aten.add`, of `aten.add.Tensor`, or of what `torch.library.custom_op` returns."""
    torch = _torch()
    if isinstance(operator, type(torch.ops.aten.add)):
        return [getattr(operator, name) for name in operator.overloads()]
    if isinstance(operator, torch.library.CustomOpDef):
        return [_attribute(operator, "_opoverload", "translating a torch.library.custom_op")]
    return [operator]


def operator_name(operator: object) -> str:
    return str(getattr(operator, "_name", operator))


def operator_schema(operator: object) -> Any:
    """An operator's `FunctionSchema`. None for a plain function, and if torch does not tell."""
    return getattr(operator, "_schema", None)


def require_operator_schemas(feature: str) -> None:
    _attribute(_torch().ops.aten.add.Tensor, "_schema", feature)


# Modules and state dicts

MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
"""The attributes in which a module keeps what was registered with it."""

COMPILED_PREFIX = "_orig_mod."
"""The prefix that `torch.compile` gives to the names in a state dict."""


def uncompiled(module: Any) -> Any:
    """The module that `torch.compile` wrapped, or else `module` itself."""
    return getattr(module, "_orig_mod", module)


def replace_tensors(module: object, change: Callable[[Any], Any]) -> None:
    """Replace each parameter and buffer of a module with `change(tensor)`."""
    _attribute(module, "_apply", "casting a model with dtype=")(change)


def with_tensors(module: Any, tensors: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Have a module hold other tensors as these parameters and buffers, in the block."""
    swap = _find("torch.nn.utils.stateless", "_reparametrize_module", _REFITTING)
    context: AbstractContextManager[None] = swap(module, dict(tensors))
    return context


def has_own_loading_code(module: Any) -> bool:
    """Whether code other than torch's takes part in a module's `load_state_dict`. True if that is unknown."""
    load = getattr(type(module), "_load_from_state_dict", None)
    hooks = getattr(module, "_load_state_dict_pre_hooks", None)
    return load is None or hooks is None or bool(hooks) or not load.__module__.startswith("torch.")


def set_module_versions(state: Mapping[str, Any], versions: Mapping[str, Any]) -> None:
    """Attach to a state dict the versions of the modules that saved it, for `load_state_dict` to read."""
    feature = "giving a model's loading code its modules' versions"
    _attribute(_torch().nn.Module().state_dict(), "_metadata", feature)
    vars(state)["_metadata"] = versions


def jit_function(name: str) -> Any:
    """`torch.jit.load` or `torch.jit.trace`, which torch 2.16 keeps only under private names."""
    module = {"load": "torch.jit._serialization", "trace": "torch.jit._trace"}[name]
    return getattr(_torch().jit, name, None) or _find(module, name, "exporting a TorchScript model")


def wrap_script_loaders(wrap: Callable[[Any, int], Any]) -> None:
    """Replace each native loader of TorchScript files with `wrap(loader, position of its path argument)`.

    The public functions are wrapped as well, so a file is seen even if they call other private ones.
    """
    torch = _torch()
    for owner, name, position in (
        (torch._C, "import_ir_module", 1),
        (torch._C, "_load_jit_module_from_file", 0),
        (torch._C, "_load_for_lite_interpreter", 0),
        (torch.jit, "load", 0),
        (torch.jit, "jit_module_from_flatbuffer", 0),
    ):
        if hasattr(owner, name):
            setattr(owner, name, wrap(getattr(owner, name), position))


# Symbolic sizes


def symbol_of(size: Any) -> Any:
    """The sympy symbol that a traced input's size was given, whatever torch has since found it to equal."""
    return _attribute(size.node, "_expr", _GUARDS)


def assume(condition: object) -> None:
    """Tell the trace that a condition on sizes holds."""
    _find("torch", "_check", _GUARDS)(condition)


def small_sizes_kept_dynamic() -> AbstractContextManager[None]:
    """A context in which torch records guards on a size of 0 or 1, and does not take it for a constant."""
    module = "torch.fx.experimental._config"
    _find(module, "backed_size_oblivious", _GUARDS)
    context: AbstractContextManager[None] = _find(module, "patch", _GUARDS)(backed_size_oblivious=True)
    return context


def decide_conditions(size: Any, decide: Callable[[Any], Any]) -> None:
    """Have the trace that `size` belongs to ask `decide(expression)` first. None leaves it to torch."""
    environment = _attribute(size.node, "shape_env", _GUARDS)
    plain = _attribute(environment, "_maybe_evaluate_static", "tracing a dimension that is a multiple")

    @wraps(plain)  # Torch calls its `cache_clear`.
    def evaluate(expression: Any, *args: Any, **kwargs: Any) -> Any:
        answer = decide(expression)
        return plain(expression, *args, **kwargs) if answer is None else answer

    environment._maybe_evaluate_static = evaluate


def watch_guards(size: Any, on_guard: Callable[[Any], None]) -> None:
    """Call `on_guard(condition)` for each guard that torch adds to the trace that `size` belongs to."""
    environment = _attribute(size.node, "shape_env", _GUARDS)
    with _calling("ShapeEnv", _GUARDS):
        _check_guard_hook(type(environment)())
    # A guard is of no use unless the path beyond it can be traced.
    with small_sizes_kept_dynamic():
        pass
    _hook_guards(environment, on_guard)


def _hook_guards(environment: Any, on_guard: Callable[[Any], None]) -> None:
    log = _attribute(environment, "_log_guard", _GUARDS)

    def hook(prefix: str, condition: Any, *args: Any, **kwargs: Any) -> None:
        if not (_is_early_torch() and _is_about_strides(condition)):
            on_guard(condition)
        log(prefix, condition, *args, **kwargs)

    environment._log_guard = hook


def _is_about_strides(condition: Any) -> bool:
    """Whether a guard is like `max(1, n) == n`, which early releases add as they compare strides."""

    def is_clamp(part: Any) -> bool:
        return type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1

    if type(condition).__name__ != "Equality":
        return False
    left, right = (side.replace(is_clamp, lambda part: part.args[1]) for side in condition.args)
    return bool(left == right)


def _check_guard_hook(scratch: Any) -> None:
    """Add a guard to a spare ShapeEnv, and require the hook to see it.

    The trace itself cannot show that. Torch keeps no record of a guard that only narrows a range.
    """
    seen: list[Any] = []
    _hook_guards(scratch, seen.append)
    source = _find("torch._dynamo.source", "ConstantSource", _GUARDS)("probe")
    symbol = _attribute(scratch, "create_symbol", _GUARDS)(4, source)
    _attribute(scratch, "evaluate_expr", _GUARDS)(symbol < 100)
    if seen != [symbol < 100]:
        raise _unsupported("torch", "ShapeEnv._log_guard", _GUARDS, "does not call")


def is_choosing_kernel() -> bool:
    """Whether a convolution is comparing sizes to pick a kernel, which changes no result."""
    codes = (frame.f_code for frame, _ in walk_stack(None))
    return any(code.co_name == "conv" and code.co_filename.endswith("fake_impls.py") for code in codes)


# The ONNX exporter

# Functions of torch that branch on values. If they are renamed, an error only lacks its remedy.
CAUSAL_MASK_CHECK = "_detect_is_causal_mask"
DISTRIBUTION_CHECKS = {"Distribution.__init__", "Distribution._validate_sample"}


def preload_exporter() -> None:
    """Import the exporter, so that a fork server does it once for all its workers."""
    for module in (f"{_EXPORTER}._core", "torch._dynamo", "torch.export._trace", "torch.export._patches"):
        with suppress(ImportError):
            importlib.import_module(module)


def export_to_onnx(module: Any, examples: tuple[Any, ...], **options: Any) -> Any:
    """Run the exporter behind `torch.onnx.export`, which itself would build a registry anew on each call."""
    export = _find(f"{_EXPORTER}._core", "export", _EXPORTING)
    opset = None
    if _is_early_torch() and "optimize" not in signature(export).parameters:
        # These releases leave both steps to the public function.
        opset, _ = options.pop("opset_version"), options.pop("optimize")
    with _calling(f"{_EXPORTER}._core.export", _EXPORTING):
        signature(export).bind(module, examples, **options)
    with for_exporting():
        program = export(module, examples, **options)
    if opset:
        importlib.import_module("onnxscript.version_converter").convert_version(
            program.model, opset, fallback=True
        )
    return program


@contextmanager
def for_exporting() -> Iterator[None]:
    """A context that works around the exporter's faults, where the installed release has the means."""
    from unittest.mock import patch

    with ExitStack() as stack:
        # Torch applies these only to its first pass, so its second unrolls the steps and fixes their number.
        for layer in ("lstm", "gru"):
            with suppress(UnsupportedLibrary):
                name = f"register_{layer}_while_loop_decomposition"
                stack.enter_context(_find("torch.export._patches", name, _EXPORTING)())
        # Torch goes through all composite operators again for each namespace: half of a small export's time.
        with suppress(UnsupportedLibrary):
            module, name = "torch._export.utils", "_materialize_cpp_cia_ops"
            stack.enter_context(patch(f"{module}.{name}", cache(_find(module, name, _EXPORTING))))
        if _is_early_torch():
            # It checks a program's inputs as it decomposes it, with code that fails on `*args`.
            program = _torch().export.ExportedProgram
            unguarded = partialmethod(program.module, check_guards=False)
            stack.enter_context(patch.object(program, "module", unguarded))
        yield


@contextmanager
def in_linear_time() -> Iterator[None]:
    """A context in which `torch.export` lists a program's weights once, and not again for each of them."""
    from unittest.mock import patch

    name = "_populate_param_buffer_metadata_to_new_gm"

    def populate(plain: Any, metadata: Any, module: Any, graph_signature: Any) -> Any:
        return plain(metadata, module, _Remembering(graph_signature))

    with ExitStack() as stack:
        for user in ("torch.export._trace", "torch.export.exported_program"):
            with suppress(UnsupportedLibrary):
                plain = _find(user, name, _TRACING)
                if list(signature(plain).parameters) == ["params_buffers_to_node_meta", "gm", "new_sig"]:
                    stack.enter_context(patch.object(sys.modules[user], name, partial(populate, plain)))
        yield


class _Remembering:
    """A view of an object that does not change, which computes each of its properties once."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(self._owner, name))
        return value


def was_traced_by_dynamo(program: object) -> bool:
    """Whether the exporter fell back to TorchDynamo, which hides the model's Python code from all hooks."""
    strategy = _attribute(program, "_capture_strategy", _TRACING)
    if strategy is None:
        raise _unsupported("torch", "ONNXProgram._capture_strategy", _TRACING, "does not set")
    return "NonStrict" not in str(strategy)


def is_missing_translation(error: BaseException) -> bool:
    """Whether the exporter raised `error` because it has no translation for an operator."""
    return type(error).__name__ == "DispatchError"


def node_being_translated(errors: Iterable[BaseException]) -> Any:
    """The FX node at which the exporter failed, or None. Only the errors' frames still hold it."""
    frames = (frame for error in errors for frame, _ in walk_tb(error.__traceback__))
    nodes = [frame.f_locals.get("node") for frame in frames if frame.f_code.co_name == "_translate_fx_graph"]
    return nodes[-1] if nodes else None


class Registry:
    """The exporter's table of translations from torch operators to ONNX, for one opset."""

    def __init__(self, native: Any) -> None:
        self.native = native

    @classmethod
    def standard(cls, opset: int) -> "Registry":
        kind = _find(f"{_EXPORTER}._registration", "ONNXRegistry", _TRANSLATING)
        # The registry warns of each optional library that is not installed.
        logging.getLogger(kind.__module__).setLevel(logging.ERROR)
        with _calling("ONNXRegistry.from_torchlib", _TRANSLATING):
            return cls(_attribute(kind, "from_torchlib", _TRANSLATING)(opset))

    def copy(self) -> "Registry":
        native = copy(self.native)
        functions = _attribute(native, "functions", _TRANSLATING)
        native.functions = {operator: list(entries) for operator, entries in functions.items()}
        return Registry(native)

    def translation(self, operator: object) -> Any:
        """The function that translates an operator on real numbers, or None."""
        with _calling("OnnxDecompMeta", _TRANSLATING):
            return next((e.onnx_function for e in self._entries(operator) if not e.is_complex), None)

    def wrap(self, operator: object, wrap: Callable[[Any], Any]) -> None:
        """Replace each translation of an operator with `wrap(translation)`."""
        for entry in self._entries(operator):
            with _calling("OnnxDecompMeta", _TRANSLATING):
                entry.onnx_function = wrap(entry.onnx_function)
            self._check_registered(operator, entry.onnx_function, "OnnxDecompMeta.onnx_function")

    def override(self, operator: object, function: Callable[..., Any], *, is_complex: bool = False) -> None:
        """Put a translation before torch's own. Unlike `add`, this takes no time to read annotations."""
        with _calling("OnnxDecompMeta", _TRANSLATING):
            entry = _find(f"{_EXPORTER}._registration", "OnnxDecompMeta", _TRANSLATING)(
                function,
                operator,
                signature=None,
                is_custom=True,
                is_complex=is_complex,
                skip_signature_inference=True,
            )
            _attribute(self.native, "_register", _TRANSLATING)(operator, entry)
        self._check_registered(operator, function, "ONNXRegistry._register")

    def add(self, operator: object, function: Callable[..., Any]) -> None:
        """Put a user's translation before all others."""
        _attribute(self.native, "register_op", "custom_translation_table=")(operator, function)
        if _is_early_torch():
            # With a signature, it would be passed over unless its parameters had the operator's own names.
            for entry in self._entries(operator):
                if entry.onnx_function is function:
                    entry.signature = None

    def _entries(self, operator: object) -> Any:
        with _calling("ONNXRegistry.get_decomps", _TRANSLATING):
            return _attribute(self.native, "get_decomps", _TRANSLATING)(operator)

    def _check_registered(self, operator: object, function: object, name: str) -> None:
        if not any(entry.onnx_function is function for entry in self._entries(operator)):
            raise _unsupported("torch", name, _TRANSLATING, "ignores")


def symbolic_tensor(opset: object, **fields: Any) -> Any:
    """A new ONNX value, of the class that translations compute with."""
    return _find(f"{_EXPORTER}._tensors", "SymbolicTensor", _LOOPS)(opset, **fields)


def node_recorder(opset: object) -> Any:
    """An onnxscript evaluator that collects in `nodes` what a translation calls."""
    return _find(f"{_EXPORTER}._building", "OpRecorder", _LOOPS)(opset, {})


def add_node(node: object) -> None:
    """Append a finished ONNX node to the translation that is running."""
    _attribute(_find(f"{_EXPORTER}._core", "current_tracer", _LOOPS), "nodes", _LOOPS).append(node)


# transformers


def preload_checkpoint_conversions() -> None:
    """Compile the thousand patterns that the first `from_pretrained` would, once for a fork server."""
    with suppress(UnsupportedLibrary):
        _find("transformers.conversion_mapping", "get_checkpoint_conversion_mapping", "preloading")("bert")


def expert_steps(experts: Any) -> tuple[Any, Any]:
    """The gate between the two layers of a module of experts, and the norm after them if it has one."""
    feature = "exporting a mixture of experts"
    has_norm = getattr(experts, "has_post_expert_norm", False)
    norm = _attribute(experts, "_apply_post_expert_norm", feature, "transformers") if has_norm else None
    return _attribute(experts, "_apply_gate", feature, "transformers"), norm


def classes_by_config(auto_class: object) -> Any:
    """The mapping from a config's class to the model classes that an `AutoModel…` class picks among."""
    return _attribute(auto_class, "_model_mapping", "choosing a model's class for task=", "transformers")


def takes_dynamic_cache(kind: object) -> bool:
    """Whether `generate` gives this model class a `DynamicCache`."""
    feature = "exporting a decoder with its cache"
    return bool(_attribute(kind, "_supports_default_dynamic_cache", feature, "transformers")())


# litert-torch


def litert_weights_from(first: int) -> AbstractContextManager[Any]:
    """Have litert-torch choose layouts as if the inputs from `first` on were constants, free to transpose."""
    passes = "litert_torch._convert.fx_passes"
    owner = _find(passes, "OptimizeLayoutTransposesPass", _REFITTING)
    mark = _find(f"{passes}.optimize_layout_transposes_pass.layout_mark", "mark_as_const_node", _REFITTING)
    plain = _attribute(owner, "mark_const_nodes", _REFITTING, "litert_torch")

    def mark_const_nodes(self: object, program: Any) -> None:
        weights = set(program.graph_signature.user_inputs[first:])
        for node in program.graph.find_nodes(op="placeholder"):
            if node.name in weights:
                mark(node)
        plain(self, program)

    from unittest.mock import patch

    return patch.object(owner, "mark_const_nodes", mark_const_nodes)
