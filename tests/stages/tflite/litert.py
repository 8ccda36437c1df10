"""A TFLite file as a program that knows only LiteRT sees it."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def opened(project, target):
    path = str(project.path(target, "model.tflite"))
    return Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def edges(project, target):
    """The inputs and the outputs in the file's order, each as "name:dtype[dims]"."""
    interpreter = opened(project, target)
    sides = (interpreter.get_input_details(), interpreter.get_output_details())
    (signature,) = interpreter.get_signature_list().values()
    assert [sorted(d["name"] for d in side) for side in sides] == [signature["inputs"], signature["outputs"]]
    return [
        [f"{d['name']}:{np.dtype(d['dtype'])}[{','.join(map(str, d['shape']))}]" for d in side]
        for side in sides
    ]


def call(project, target, **feeds):
    return opened(project, target).get_signature_runner("serving_default")(**feeds)


def operators(project, target):
    return [operator["op_name"] for operator in opened(project, target)._get_ops_details()]


def size(project, target):
    return project.path(target, "model.tflite").stat().st_size
