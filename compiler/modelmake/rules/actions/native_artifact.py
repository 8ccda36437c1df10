"""The end of every rule that makes a model in another format than ONNX: verify it in its own runtime."""

from modelmake.core.graph.action import Output
from modelmake.rules.actions.verify import Checker, QualityGate, Reference, checks
from modelmake.rules.base.models import OnnxModel
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.samples import samples_input

_CHECKER = Checker("verify.native:run_full", "verify.native:run_quick")


def native_artifact(
    rule: Rule,
    files: Output,
    reference: Reference,
    *,
    samples: Output | None = None,
    origin: OnnxModel | None = None,
    gate: QualityGate | None = None,
    checker: Checker = _CHECKER,
) -> Artifact:
    """Declare the checks of a model that `runtime.load_model` opens.

    `files` has the model file first. Its data has `inputs` and `outputs`, as `slots.signature` spells them,
    and may have `dimensions`, as `Graph` stores them.

    Args:
        samples: The inherited ones. The rule's own option wins.
        origin: The ONNX model that it was made from, if any. Its graph tells what the inputs may hold,
            and its runs tell rounding and ties from faults.
        checker: Its stages are also given `native`, the keywords of `NativeArtifact`.
    """
    own_samples = samples_input(rule, "samples", rule.options.get("samples"))
    subject = {
        "graph": origin and origin.graph,
        "model": files,
        "samples": own_samples or samples,
        "inherited": not own_samples,
        "native": {"origin": origin and origin.linked},
    }
    return Artifact(files, checks(rule, subject, reference, gate, checker), is_model=True)
