"""Tells which sizes a check can afford. It goes by estimates, since measured time is not repeatable."""

import math

from modelmake.stages.verify import feeds
from modelmake.stages.verify.interface import CostEstimate, Interface
from modelmake.stages.verify.onnx_cost import attention_elements
from modelmake.stages.verify.sizes import Dimensions, Sizes

# Input elements times weight bytes, up to which a case is run without a special reason.
# It is about one image through ResNet-50.
_CHEAP = 1 << 44
_LEAST_WEIGHT_BYTES = 16 << 20
# The most that a size which must be checked may cost: about 120 images through ResNet-50.
_MOST_OPERATIONS = 1e12
_LARGEST_TENSOR = 1 << 30
_MOST_REPEATS = 64


class Cost:
    """The estimated cost of running a model, by the sizes of its dynamic dimensions."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._dimensions = Dimensions(interface)
        self._weight_bytes = max(interface.weight_bytes, _LEAST_WEIGHT_BYTES)

    @property
    def repeats(self) -> int:
        """How many times a very small input may be run."""
        return math.ceil(_MOST_REPEATS * _LEAST_WEIGHT_BYTES / self._weight_bytes)

    def is_cheap(self, sizes: Sizes) -> bool:
        return self._dimensions.elements(sizes) * self._weight_bytes <= _CHEAP

    def can_be_made(self, sizes: Sizes) -> bool:
        return feeds.size_in_bytes(self._interface, self._dimensions.shapes(sizes)) <= feeds.SAMPLE_LIMIT

    def is_affordable(self, sizes: Sizes) -> bool:
        if not self.can_be_made(sizes):
            return False
        estimate = self.estimate(sizes)
        return estimate.operations <= _MOST_OPERATIONS and estimate.largest_bytes <= _LARGEST_TENSOR

    def estimate(self, sizes: Sizes) -> CostEstimate:
        shapes = self._dimensions.shapes(sizes)
        if self._interface.estimate_cost:
            return self._interface.estimate_cost(shapes)
        # With no graph to go by, assume that each weight is used once per token, or per 32×32 values.
        uses = max(
            (math.prod(s[:2]) if len(s) < 4 else math.prod(s) / 1024 for s in shapes.values()), default=1
        )
        largest = max(attention_elements(shapes), 16 * self._dimensions.elements(sizes))
        return CostEstimate(uses * self._interface.weight_bytes / 2, 4 * largest)
