"""`libraries`: a tokenizer from onnxruntime-extensions, merged with a model, through later rules."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import helper

import modelmake
from tests.stages.onnx.small_models import floats, parse

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "model", "two", "words", "42"]
TABLE, HEAD = floats(len(WORDS), 32), floats(32, 32, seed=1)


def test_a_tokenizer_is_checked_in_each_rule_and_loaded_with_its_library(project):
    # Importing the package would import torch.
    (library,) = Path(find_spec("onnxruntime_extensions").origin).parent.glob("_extensions_pydll*.so")
    shutil.copy(library, project / "ops.so")
    tokenizer = parse(
        """g (string[1] text) => (int64[seq] output) {
            output, types, mask = ai.onnx.contrib.BertTokenizer(text)
        }""",
        domains={"ai.onnx.contrib": 1},
    )
    tokenizer.graph.node[0].attribute.append(helper.make_attribute("vocab_file", "\n".join(WORDS)))
    net = "g (int64[seq] input) => (float[seq,32] y) { x = Gather(table, input)\n y = MatMul(x, head) }"
    project.write("tokenizer.onnx", tokenizer.SerializeToString())
    project.write("net.onnx", parse(net, table=TABLE, head=HEAD).SerializeToString())
    np.savez(project / "text.npz", text=np.array(["Two words, a model"]))
    project.rules("""
        onnx_file("bare", "tokenizer.onnx")
        merge("direct", ["tokenizer.onnx", "net.onnx"], libraries="ops.so")
        tokenizer = onnx_file("tokenizer", "tokenizer.onnx", libraries=["ops.so"], samples="text.npz")
        whole = merge("whole", [tokenizer, "net.onnx"])
        small = quantize("small", whole, mode="int8", calibration="text.npz")
        engine("engine", optimize("fast", whole))
        package("served", small, format="triton")
    """)
    report = project.build()
    statuses = {name: target["verification"]["status"] for name, target in report.targets.items()}
    assert statuses.pop("bare") == "not run" and set(statuses.values()) == {"passed"}
    assert "libraries=" in report.targets["bare"]["verification"]["reason"]
    assert report.warnings["served"] == [
        "its model needs libraries of custom operators, which are not in the package"
    ]

    expected = TABLE[[2, 5, 6, 3]] @ HEAD
    np.testing.assert_allclose(modelmake.load("engine", project.root)(["a model"])[0], expected, atol=1e-4)
    np.save(project / "text.npy", np.array(["a model"]))
    ran = json.loads(project.compile("run", "whole", "--input", "text=text.npy", "--json").stdout)
    assert ran["outputs"]["y"]["shape"] == [4, 32]

    # This process has the library mapped, and would crash later if the file were written in place.
    (project / "ops.so").unlink()
    project.write("ops.so", b"not a library")
    assert "cannot load ops.so as a library" in project.failure("fast")
