"""What a lowering rule works with: the graph's operands as views, and an emitter that can store them."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import INT8, INT32, UINT8, Expr, extremes, load, lookup, quantize
from nnapy.compiler.ir.quantization import to_real, to_stored
from nnapy.compiler.ir.steps import Measure
from nnapy.compiler.ir.view import View
from nnapy.graph import Array, DType, Op, Operand, Quantization, Shape
from nnapy.graph.size import Requirements, Unknown, assuming, typical, unknowns_of
from nnapy.ops.attributes import Activation, Margins
from nnapy.ops.base.function import converted
from nnapy.ops.base.rounding import are_bytes, stored_bounds

Made = TypeVar("Made")


class Held(NamedTuple):
    """An operand as it is held. Its bytes may be of the other sign than was declared."""

    view: View
    quantization: Quantization | None
    declared: Operand
    # If this is another view with zeros around it, a kernel that pads for itself can read that one.
    unpadded: tuple[View, Margins] | None = None
    # If it can as cheaply be computed with the lines of each channel apart, a function that does.
    by_planes: Callable[[], "Held"] | None = None

    @staticmethod
    def of(view: View, operand: Operand) -> "Held":
        return Held(view, operand.quantization, operand)

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def zero(self) -> int:
        """How the real number zero is stored."""
        return self.quantization.zero_point if self.quantization else 0

    def seen_as(self, view: View) -> "Held":
        return Held(view, self.quantization, self.declared)

    def real(self, shape: Shape | None = None) -> Expr:
        """The real numbers, broadcast to `shape`."""
        shape = self.shape if shape is None else shape
        return to_real(load(self.view.broadcast(shape)), self.quantization, shape)

    def steps(self) -> Expr:
        """How far the integers are from their zero point."""
        return load(self.view).cast(INT32) - self.zero

    def stored(self) -> Expr:
        """The numbers as the declared type stores them."""
        held = load(self.view)
        return held if held.dtype == self.declared.dtype else held.bitcast(self.declared.dtype) ^ 0x80


class Lowering(Emitter):
    def __init__(self, byte_type: DType | None = None, given: int = 0) -> None:
        super().__init__()
        # The sign that the device's dot product wants of its quantized activations.
        self.byte_type = byte_type
        self._made: dict[Hashable, object] = {}
        # How many of the unknowns are the inputs' lengths, and the check of those, which comes first.
        self._given, self.gate = given, Measure(required=[], assigned=[])

    def nested(self) -> "Lowering":
        """For the body of a loop or a branch."""
        inner = copy.copy(self)
        inner.steps, inner._made = [], {}
        return inner

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return cast(Made, self._made[key])

    def is_foreseen(self, *sizes: int) -> bool:
        """Whether these follow from the inputs' shapes."""
        return all(unknown.number < self._given for size in sizes for unknown in unknowns_of(size))

    def measure(self, number: int, read: Sequence[tuple[Unknown, View]], required: Sequence[int]) -> None:
        self.gate.required[:] = dict.fromkeys([*self.gate.required, *filter(self.is_foreseen, required)])
        self.steps.append(Measure(number, read, [size for size in required if not self.is_foreseen(size)]))

    def supposing(self, question: Callable[[], Made]) -> Made:
        """Its answer for typical sizes. Other code takes over where one of its comparisons differs."""
        with assuming(supposed := Requirements()):
            answer = question()
        self.measure(-1, (), list(supposed.sizes))
        return answer

    def assumes(self, smaller: int, larger: int) -> bool:
        """Whether `smaller <= larger` may be relied on. If that is unlikely, nothing is required."""
        return typical(smaller) <= typical(larger) and self.supposing(lambda: smaller <= larger)

    def fixed(self, size: int) -> int:
        """Its typical value. Other code takes over where it has another."""
        self.supposing(lambda: size == typical(size))
        return typical(size)

    def held(self, out: Operand) -> tuple[DType, Quantization | None]:
        """How a newly computed `out` is held."""
        quantization = out.quantization
        if not quantization or self.byte_type is None or {out.dtype, self.byte_type} != {INT8, UINT8}:
            return out.dtype, quantization
        zero = quantization.zero_point + (128 if out.dtype == INT8 else -128)
        return self.byte_type, quantization._replace(zero_points=(zero,))

    def store(self, real: Expr, shape: Shape, out: Operand) -> Held:
        dtype, quantization = self.held(out)
        return Held(
            self.map_in_place_order(to_stored(real, dtype, quantization, shape), shape), quantization, out
        )

    def store_steps(
        self,
        steps: Expr,
        shape: Shape,
        out: Operand,
        activation: Activation = "none",
        by_tflite: bool = False,
    ) -> Held:
        """The 8-bit `out` that lies `steps` from its zero point. `activation` must be one that clamps."""
        dtype, quantization = self.held(out)
        bounds = stored_bounds(out, activation, by_tflite)
        low, high = np.add(bounds, extremes(dtype)[0] - extremes(out.dtype)[0])
        zero = quantization.zero_point if quantization else 0
        return Held(
            self.map_in_place_order(quantize(steps, dtype, low, high, zero), shape), quantization, out
        )

    def tabulated(self, x: Held, out: Operand, function: Callable[[Operand], Array]) -> Held:
        """The bytes that `function`, a reference, gives for those of `x`."""
        dtype, quantization = self.held(out)
        ramp = np.arange(256, dtype=UINT8) ^ (0x80 * (x.view.dtype != x.declared.dtype))
        with np.errstate(all="ignore"):
            entries = function(x.declared.holding(ramp.view(x.declared.dtype))).view(UINT8)
        looked_up = lookup((entries ^ (0x80 * (dtype != out.dtype))).view(dtype), load(x.view))
        return Held(self.map_in_place_order(looked_up, x.shape), quantization, out)

    def map_in_place_order(self, result: Expr, shape: Shape) -> View:
        """`map`, laid out like its largest input, so that transposes on either side of it can cancel."""
        views = [node.view for node in result.loads() if not node.view.is_constant and not node.args]
        spread = (
            view for view in views if all(s or n == 1 for n, s in zip(shape, view.strides, strict=True))
        )
        strides = next((view.strides for view in spread), (0,) * len(shape))
        order = sorted(range(len(shape)), key=lambda axis: -abs(typical(strides[axis])))
        moved = self.map(
            result.with_views(lambda view: view.transpose(order)), tuple(shape[a] for a in order)
        )
        return moved.transpose(np.argsort(order).tolist())

    def converted(self, x: Held, out: Operand) -> Held:
        """The same real numbers as `out`, at no cost if it is declared as `x` is."""
        if x.declared.dtype == out.dtype and x.declared.quantization == out.quantization:
            return x._replace(declared=out)
        if x.declared.dtype == out.dtype and None in (x.quantization, out.quantization):
            return Held.of(self.map(x.stored(), x.shape), out)
        if are_bytes(x.declared, out):
            return self.tabulated(x, out, lambda ramp: converted(ramp, out))
        return self.store(x.real(), x.shape, out)

    def alike(self, parts: Sequence[Held], out: Operand) -> list[Held]:
        """Each part converted to `out`, and all held in one way."""
        parts = [self.converted(part, out) for part in parts]
        if len({part.view.dtype for part in parts}) == 1:
            return parts
        dtype = self.held(out)[0]
        return [p if p.view.dtype == dtype else self.store(p.real(), p.shape, out) for p in parts]


# Called as rule(op, emit, output, *inputs). It gives the output in any shape of the right size.
# An operation with several outputs receives, and gives, a list.
Rule = Callable[..., Held | list[Held]]
Rules = dict[type[Op], Rule]
