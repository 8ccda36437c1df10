"""Ways to damage an ONNX model of any precision, as a faulty converter might. Each edits it in place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ACTIVATIONS = ("Relu", "LeakyRelu", "Tanh", "Sigmoid")


@dataclass(frozen=True)
class Site:
    graph: onnx.GraphProto
    rng: np.random.Generator
    output: np.ndarray
    """The first output of the undamaged model, on some inputs."""
    channel_axis: int

    def pick(self, items: list) -> object:
        """Raises IndexError if the model has nothing to damage in this way."""
        return items[self.rng.integers(max(len(items), 1))]

    def weight(self) -> tuple[onnx.TensorProto, np.ndarray]:
        tensor = self.pick([t for t in self.graph.initializer if len(t.dims) > 1 and np.prod(t.dims) >= 32])
        return tensor, numpy_helper.to_array(tensor).copy()

    def channel(self) -> np.ndarray:
        """1 for one channel of the output and 0 for the others, in a shape that broadcasts."""
        size = self.output.shape[self.channel_axis]
        flags = np.arange(size) == self.rng.integers(size)
        return flags.astype(np.float32).reshape(-1, *[1] * (self.output.ndim - 1 - self.channel_axis))

    def follow(self, value: str, operator: str, *operands: np.ndarray, **attributes: object) -> None:
        """Put one more node after the one that gives `value`."""
        index, node = next((i, node) for i, node in enumerate(self.graph.node) if value in node.output)
        node.output[list(node.output).index(value)] = inner = f"{value}/undamaged"
        names = [f"{inner}/{number}" for number in range(len(operands))]
        self.graph.initializer.extend(map(numpy_helper.from_array, operands, names))
        self.graph.node.insert(index + 1, helper.make_node(operator, [inner, *names], [value], **attributes))

    def after_output(self, operator: str, operand: np.ndarray, **attributes: object) -> None:
        self.follow(self.graph.output[0].name, operator, operand, **attributes)


def _store(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def zero_output_channel(site: Site) -> None:
    site.after_output("Mul", 1 - site.channel())


def scale_output_channel(site: Site) -> None:
    site.after_output("Mul", 1 + site.channel() * np.float32(site.pick([-0.5, 0.5, 1])))


def shift_output_channel(site: Site) -> None:
    channel = site.channel()
    deviation = site.output[np.broadcast_to(channel, site.output.shape) > 0].std()
    site.after_output("Add", channel * np.float32(deviation * site.pick([-1, 1])))


def swap_output_channels(site: Site) -> None:
    order = np.arange(site.output.shape[site.channel_axis])
    first = site.pick(list(order[:-1]))
    order[[first, first + 1]] = first + 1, first
    site.after_output("Gather", order, axis=site.channel_axis)


def zero_weight_channel(site: Site) -> None:
    tensor, values = site.weight()
    channels = np.moveaxis(values, site.pick([a for a in (0, 1) if values.shape[a] > 1]), 0)
    channels[site.rng.integers(len(channels))] = 128 if values.dtype == np.uint8 else 0
    _store(tensor, values)


def swap_weight_channels(site: Site) -> None:
    tensor, values = site.weight()
    channels = np.moveaxis(values, site.pick([a for a in (0, 1) if values.shape[a] > 1]), 0)
    pair = site.rng.choice(len(channels), 2, replace=False)
    channels[pair] = channels[pair[::-1]]
    _store(tensor, values)


def permute_weight(site: Site) -> None:
    """It is stored in the other order of its last two axes."""
    tensor, values = site.weight()
    _store(tensor, values.swapaxes(-1, -2).reshape(values.shape))


def scale_weight(site: Site) -> None:
    """A float weight, or the scale of an integer one or of an activation."""
    floats = (t for t in site.graph.initializer if t.data_type in (t.FLOAT, t.FLOAT16))
    tensor = site.pick([t for t in floats if len(t.dims) > 1 or t.name.endswith("scale")])
    values = numpy_helper.to_array(tensor)
    _store(tensor, np.asarray(values * site.pick([0.5, 2]), values.dtype))


def drop_biases(site: Site) -> None:
    biases = [
        t for t in site.graph.initializer if "bias" in t.name and not t.name.endswith(("scale", "point"))
    ]
    biases = [tensor for tensor in biases if tensor.data_type != tensor.INT64]
    site.pick(biases)
    for tensor in biases:
        _store(tensor, np.zeros_like(numpy_helper.to_array(tensor)))


def exchange_activation(site: Site) -> None:
    node = site.pick([node for node in site.graph.node if node.op_type in _ACTIVATIONS])
    node.op_type = site.pick([other for other in ("Relu", "Tanh", "Sigmoid") if other != node.op_type])
    del node.attribute[:]


def drop_activation(site: Site) -> None:
    node = site.pick([node for node in site.graph.node if node.op_type in _ACTIVATIONS])
    node.op_type = "Identity"
    del node.attribute[:]


def permute_activation(site: Site) -> None:
    """An inner tensor is reversed along its last axis."""
    node = site.pick([node for node in site.graph.node if node.op_type in _ACTIVATIONS])
    site.follow(node.output[0], "Slice", *np.array([[-1], [-(1 << 30)], [-1], [-1]]))


def shift_padding(site: Site) -> None:
    """A convolution's padding is all on one side."""
    pads = site.pick([a for n in site.graph.node for a in n.attribute if a.name == "pads" and any(a.ints)])
    pads.ints[:] = [2 * size for size in pads.ints[:2]] + [0, 0]


DAMAGES: tuple[Callable[[Site], None], ...] = (
    zero_output_channel,
    scale_output_channel,
    shift_output_channel,
    swap_output_channels,
    zero_weight_channel,
    swap_weight_channels,
    permute_weight,
    scale_weight,
    drop_biases,
    exchange_activation,
    drop_activation,
    permute_activation,
    shift_padding,
)
