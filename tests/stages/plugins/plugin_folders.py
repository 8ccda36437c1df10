"""Patterns and models for the tests of plugins, and the stages run on them with no engine."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

from modelmake.core.base.errors import StageError
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.plugins import PluginsUnderTest, ReplacePluginsArgs
from modelmake.stage_args.verify import FullCheckArgs, OnnxReference, QuickCheckArgs
from modelmake.stages.onnx import link
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.plugins import replace
from modelmake.stages.verify import full, quick
from tests.stages.onnx.small_models import import_model, parse

ALPHA = np.array(1.702, np.float32)


def chain(name, *operators, op=None, **metadata):
    """A pattern, on GraphPattern, of operators that each take the output of the one before."""
    return f"""
import onnx_graphsurgeon as gs

def get_plugin_metadata():
    return { ({"name": name, "op": op or name.title()} | metadata)!r}

def get_matching_subgraphs(graph):
    pattern = gs.GraphPattern()
    tensor = pattern.variable()
    for number, operator in enumerate({operators!r}):
        tensor = pattern.add(f"node{{number}}", operator, inputs=[tensor])
    pattern.set_output_tensors([tensor])
    return [
        {{"inputs": [t.name for t in match.inputs], "outputs": [t.name for t in match.outputs]}}
        for match in pattern.match_all(graph)
    ]
"""


def fixed(*instances, name="fused", op="Fused", **metadata):
    """A pattern that gives these `(inputs, outputs[, attributes])`, and reads nothing."""
    listed = [
        dict(zip(("inputs", "outputs", "attributes"), instance, strict=False)) for instance in instances
    ]
    return f"""
def get_plugin_metadata():
    return { ({"name": name, "op": op} | metadata)!r}

def get_matching_subgraphs(graph):
    return {listed!r}
"""


def gate(alpha="alpha.values.item()", **metadata):
    """A pattern for `x * sigmoid(x * alpha)`, which matches whoever else uses the tensors inside."""
    return f"""
def get_plugin_metadata():
    return { ({"name": "gate", "op": "Gate"} | metadata)!r}

def get_matching_subgraphs(graph):
    found = []
    for node in graph.nodes:
        if node.op == "Sigmoid":
            x, alpha = node.i().inputs
            (y,) = (user.outputs[0] for user in node.outputs[0].outputs if user.op == "Mul")
            found.append({{"inputs": [x.name], "outputs": [y.name], "attributes": {{"alpha": {alpha}}}}})
    return found
"""


QUICK_GELU = {"op": "QuickGelu", "domain": "com.microsoft"}
GATE_REFERENCE = """
import numpy as np

def reference(x, alpha):
    return x / (1 + np.exp(-alpha * x))
"""


def gated(x, y):
    return f"{y}_s = Mul({x}, alpha)\n{y}_g = Sigmoid({y}_s)\n{y} = Mul({x}, {y}_g)\n"


def graph(body, inputs="x", outputs="y", kind="float[n,4]", **options):
    """A model whose inputs and outputs all have one type. Keywords are its weights, as for `parse`."""
    sides = (", ".join(f"{kind} {name}" for name in names.split()) for names in (inputs, outputs))
    return parse("g ({}) => ({})".format(*sides) + f"{{ {body} }}", **options)


def branching():
    """Both branches have an instance, with the same names."""
    branch = "() => (float[n,4] b) {{ {} b = {}(t) }}"
    return graph(
        f"""
        total = ReduceSum<keepdims=0>(x)
        up = Greater(total, alpha)
        y = If(up) <then_branch = yes {branch.format(gated("x", "t"), "Neg")},
                    else_branch = no {branch.format(gated("x", "t"), "Abs")}>
        """,
        alpha=ALPHA,
    )


def looping():
    return parse(
        f"""g (float[n,4] x) => (float[n,4] y, float[3,n,4] steps) {{
            y, steps = Loop(turns, "", x) <body = turn (int64 i, bool go, float[n,4] h) =>
                    (bool on, float[n,4] next, float[n,4] step) {{
                on = Identity(go)
                {gated("h", "t")}
                next = Add(t, x)
                step = Neg(t)
            }}>
        }}""",
        alpha=ALPHA,
        turns=np.array(3),
    )


def operators(model):
    return [node.op_type for node in all_nodes(model.graph.node)]


def nodes(model):
    """What each node is, whatever its name, its domain and its place."""
    return sorted(
        (n.op_type, [*n.input], [*n.output], sorted(a.SerializeToString() for a in n.attribute))
        for n in model.graph.node
    )


@dataclass
class Replacement:
    job: object
    source: dict
    outputs: dict
    files: object

    @property
    def model(self):
        return onnx.ModelProto.FromString(self.job.store.read(self.files.files["model.onnx"]))

    @property
    def config_text(self):
        return self.job.store.read(self.files.files["config.yaml"]).decode()

    @property
    def config(self):
        return list(yaml.safe_load_all(self.config_text))

    @property
    def plugins(self):
        return self.files.data["plugins"]

    def verify(self, level="full", libraries=()):
        artifact = PluginsUnderTest(
            model=self.files,
            graph=self.outputs["graph"],
            source=self.source["graph"],
            record=self.outputs["record"],
            weights=[WeightTable(slots=self.source["slots"])],
            libraries=libraries,
        )
        if level == "quick":
            return quick.run(self.job, QuickCheckArgs(artifact=artifact))["report"].data
        reference = OnnxReference(model=self.source["original"], libraries=libraries)
        return full.run(self.job, FullCheckArgs(artifact=artifact, reference=reference))["report"].data


class PluginFolder:
    """`plugins/` in the current folder."""

    def __init__(self, job):
        self._job = job
        self.warnings = []
        job.warn = self.warnings.append

    def add(self, name, *parts, file="pattern.py"):
        path = Path("plugins", name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(textwrap.dedent, parts)))

    def replace(self, model, config=None, external_data=False, **options):
        """`config` is the text or the bytes of one."""
        job, source = self._job, import_model(self._job, model)
        if config is not None:
            options["config"] = Path("given.yaml")
            options["config"].write_bytes(
                config if isinstance(config, bytes) else textwrap.dedent(config).encode()
            )
        weights = [WeightTable(slots=source["slots"])]
        options.setdefault("plugin_dir", "plugins" if Path("plugins").exists() else None)
        outputs = replace.run(job, ReplacePluginsArgs(graph=source["graph"], weights=weights, **options))
        files = link.run(
            job,
            LinkArgs(
                graph=outputs["graph"],
                weights=weights,
                metadata={},
                external_data=external_data,
                extras=outputs["config"],
            ),
        )
        return Replacement(job, source, outputs, files["model"])

    def refusal(self, model, **options):
        with pytest.raises(StageError) as raised:
            self.replace(model, **options)
        return str(raised.value)
