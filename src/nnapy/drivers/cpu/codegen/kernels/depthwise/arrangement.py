"""How a depthwise convolution lies in vectors: its strips, and the weights and masks to match.

A strip is a few vectors of one line of the output. With few channels it runs on across pixels, so that the
next strip starts at another channel. Each such start is a phase, and has the weights turned to suit it:

    3 channels, 4 lanes    | r g b r | g b r g | b r g b | r g b r |
    phase                       0         1         2         0

The dot product sums four neighbouring bytes, so there each lane holds four taps of one channel, in four
slots. Slots that the window leaves spare, and then further layers, take weights that need a ninth bit.
"""

import math

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT8, INT32, Expr, accumulator
from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.kernels.depthwise.strips import Strips
from nnapy.drivers.cpu.codegen.kernels.job import without_bias
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.drivers.cpu.codegen.vectors.bundle import VECTORS
from nnapy.graph import Array

# Sums of bytes that start from no more than this stay below 2^24, and so are exact in float32.
LARGEST_BIAS = 2**22


def _in_bytes(weights: Array) -> tuple[list[int], Array]:
    """Which tap of a line each slot of the dot products holds, and int8 weights [layer, line, slot, channel].

    Weights with a zero point need nine bits. The rare ones that do spill into spare slots, then new layers.
    """
    width = weights.shape[1]
    outliers = np.count_nonzero(weights != weights.clip(-128, 127), axis=(0, 2))
    neediest = max(reversed(range(width)), key=outliers.__getitem__)
    slots = [*range(width), *[neediest] * (-width % 4)]
    rest = weights.copy()
    layers: list[Array] = []
    while rest.any() or not layers:
        layers.append(np.zeros((len(rest), len(slots), rest.shape[2]), INT8))
        for slot, tap in enumerate(slots):
            layers[-1][:, slot] = rest[:, tap].clip(-128, 127)
            rest[:, tap] -= layers[-1][:, slot]
    return slots, np.array(layers)


class Arrangement:
    def __init__(self, step: Step[Depthwise], target: Target) -> None:
        self.step, self.target, self.shape = step, target, step.out.shape
        self.core = core = step.core
        self.height, self.width, _ = core.weights.shape
        self.in_flight = math.ceil(self.height / core.stride[0])
        self.vectors = self._strip_vectors()
        self.uses_dot = self.vectors == VECTORS
        self.lanes = self.vectors * self.target.lanes
        self.strips = Strips(step, core, self.lanes)
        weights = core.weights.array().astype(core.sum_type) - core.weights_zero
        self.slots, layers = _in_bytes(weights) if self.uses_dot else ([], weights)
        self.result, self.bias = self._bias_apart(weights)
        weights = self._by_phase(layers)
        self.taps = View.constant(weights.reshape(*weights.shape[:5], -1))
        # The (line, group, layer, vector) of each product. Further layers are mostly empty.
        self.products = [
            at for at in np.ndindex(weights.shape[1:5]) if not at[2] or weights[:, *at[:3]].any()
        ]

    def _strip_vectors(self) -> int:
        """Four, for the dot product of bytes; or else one or two of floats."""
        core, target = self.core, self.target
        is_bytes = core.x.dtype.itemsize == core.weights.dtype.itemsize == 1
        has_dot = is_bytes and target.byte_type is not None and core.x.dtype == target.byte_type
        if has_dot and VECTORS * self.in_flight + 4 <= target.registers:
            return VECTORS
        if 2 * (self.in_flight + 1) + 4 > target.registers:
            return 1
        # A second vector shares the cost of packing bytes, or of a line's address if the weights fit.
        holds_weights = 2 * (self.height * self.width + self.in_flight + 2) <= target.registers
        is_filled = self.shape[3] % (2 * target.lanes) == 0 or core.stride[1] == 1
        return 2 if is_bytes or (holds_weights and is_filled) else 1

    def _bias_apart(self, weights: Array) -> tuple[Expr, Array]:
        """The rest of the result, and what the sums start from, as [phase, vector, lane]."""
        core = self.core
        result, bias = without_bias(self.step.result, core.sum_type, [3])
        is_inexact = (
            bias is not None and bias.dtype == INT32 and np.abs(bias, dtype=float).max() > LARGEST_BIAS
        )
        if is_inexact and not self.uses_dot:
            result, bias = self.step.result, None
        starts = np.zeros(self.shape[3], weights.dtype) + (0 if bias is None else bias.ravel())
        if core.x_zero:
            starts = starts - core.x_zero * weights.sum((0, 1), dtype=INT32)
        if self.uses_dot:
            return result, self.by_vector(starts)
        exact, total = accumulator(FLOAT32), accumulator(INT32)
        result = result.substitute({total.cast(FLOAT32): exact}).substitute({total: exact.cast(INT32)})
        return result, self.by_vector(starts).astype(FLOAT32)

    def _by_phase(self, weights: Array) -> Array:
        """As [phase, line, group, layer, vector, lane, tap of the group], so that each product loads one
        whole vector. A group is four slots for the dot product, and otherwise one tap with a single layer.
        """
        channels = self.by_vector(np.arange(self.shape[3]))
        layers = weights if self.uses_dot else weights[None].astype(FLOAT32)
        grouped = layers.reshape(len(layers), self.height, -1, 4 if self.uses_dot else 1, self.shape[3])
        # Indexing gives [layer, line, group, tap of the group, phase, vector, lane].
        return grouped[..., channels].transpose(4, 1, 2, 0, 5, 6, 3)

    def by_vector(self, values: Array, interleaved: bool = True) -> Array:
        """A value for each channel as [phase, vector, lane], in the order that the sums have."""
        spread: Array = values[self.strips.channels]
        if self.uses_dot and interleaved:
            spread = spread.reshape(len(spread), -1, VECTORS, 4).swapaxes(1, 2)
        return spread.reshape(len(spread), self.vectors, -1)
