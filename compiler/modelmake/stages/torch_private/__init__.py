"""The only package that uses private names of torch and the libraries on it, which a release may change.

Each name is looked up when it is needed, so a missing one stops only its own feature. A function that
correctness depends on then raises `UnsupportedLibrary`, and one that only improves a message does without.
A hook that could stop working silently checks that it was called. An export answers that error by going
through `export/public_exporter.py`.

Importing this package imports none of them.
"""

from modelmake.stages.torch_private.containers import (
    registered_container,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
)
from modelmake.stages.torch_private.exporter import (
    CAUSAL_MASK_CHECK,
    DISTRIBUTION_CHECKS,
    export_to_onnx,
    for_exporting,
    is_missing_translation,
    node_being_translated,
    preload_exporter,
    was_traced_by_dynamo,
)
from modelmake.stages.torch_private.linear_time import in_linear_time
from modelmake.stages.torch_private.litert import litert_weights_from
from modelmake.stages.torch_private.lookup import UnsupportedLibrary
from modelmake.stages.torch_private.modules import (
    COMPILED_PREFIX,
    MODULE_REGISTRIES,
    has_own_loading_code,
    jit_function,
    replace_tensors,
    set_module_versions,
    uncompiled,
    with_tensors,
    wrap_script_loaders,
)
from modelmake.stages.torch_private.operators import (
    is_assertion,
    is_cast,
    is_inference_batch_norm,
    is_operator,
    is_shape_as_tensor,
    operator_name,
    operator_schema,
    overloads,
    require_operator_schemas,
)
from modelmake.stages.torch_private.pretrained import (
    classes_by_config,
    expert_steps,
    preload_checkpoint_conversions,
    preload_models_package,
    takes_dynamic_cache,
)
from modelmake.stages.torch_private.sizes import (
    assume,
    decide_conditions,
    is_choosing_kernel,
    small_sizes_kept_dynamic,
    symbol_of,
    watch_guards,
)
from modelmake.stages.torch_private.tensors import (
    check_operator_hook,
    fake_tensors,
    has_storage,
    is_fake,
    operator_hook,
    real_tensors,
    runs_own_operators,
    without_function_modes,
    write_count,
)
from modelmake.stages.torch_private.translations import Registry, add_node, node_recorder, symbolic_tensor

__all__ = [
    "CAUSAL_MASK_CHECK",
    "COMPILED_PREFIX",
    "DISTRIBUTION_CHECKS",
    "MODULE_REGISTRIES",
    "Registry",
    "UnsupportedLibrary",
    "add_node",
    "assume",
    "check_operator_hook",
    "classes_by_config",
    "decide_conditions",
    "expert_steps",
    "export_to_onnx",
    "fake_tensors",
    "for_exporting",
    "has_own_loading_code",
    "has_storage",
    "in_linear_time",
    "is_assertion",
    "is_cast",
    "is_choosing_kernel",
    "is_fake",
    "is_inference_batch_norm",
    "is_missing_translation",
    "is_operator",
    "is_shape_as_tensor",
    "jit_function",
    "litert_weights_from",
    "node_being_translated",
    "node_recorder",
    "operator_hook",
    "operator_name",
    "operator_schema",
    "overloads",
    "preload_checkpoint_conversions",
    "preload_exporter",
    "preload_models_package",
    "real_tensors",
    "registered_container",
    "replace_tensors",
    "require_operator_schemas",
    "runs_own_operators",
    "set_module_versions",
    "small_sizes_kept_dynamic",
    "symbol_of",
    "symbolic_tensor",
    "takes_dynamic_cache",
    "tree_leaves",
    "tree_map_only",
    "tree_unflatten",
    "uncompiled",
    "was_traced_by_dynamo",
    "watch_guards",
    "with_tensors",
    "without_function_modes",
    "wrap_script_loaders",
    "write_count",
]
