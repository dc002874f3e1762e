"""Operations that surround a tensor with a constant or with its own reflection."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Operand, Shape
from nnapy.graph.size import larger
from nnapy.ops.attributes import Margins
from nnapy.ops.base.checks import Kind, check_alike, check_choice, check_equal, check_margins
from nnapy.ops.base.function import Function, converted, stored_zero
from nnapy.ops.nnapi import rules
from nnapy.ops.nnapi.rules import moving, rank_of
from nnapy.ops.nnapi.signature import I32, MARGINS, REAL, SCALAR_OF_T, Data, X, coded, since


def _pair_for_each_axis(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    rules.parameter_shape(1, (rank_of(inputs[0]), 2))(inputs, outputs)


class Padded(Function):
    compiled = takes_sizes = True
    takes = {"input": Kind.ANY & ~Kind.OPAQUE}
    paddings: Margins

    def padded_shape(self, x: Operand) -> Shape:
        check_margins("paddings", self.paddings, x.rank)
        return tuple(n + sum(margins) for n, margins in zip(x.dims, self.paddings, strict=True))

    def surrounded(self, output: Operand, x: Operand, fill: Array) -> Array:
        padded = np.full(output.dims, fill)
        inside = (slice(before, before + n) for n, (before, _) in zip(x.dims, self.paddings, strict=True))
        padded[tuple(inside)] = converted(x, output)
        return padded


class Pad(Padded):
    """Pads with the real number zero."""

    name = "PAD"
    exact = True
    nnapi = moving(32, [X, MARGINS], since(2, *REAL), rules.max_rank(4), rules.zero_point_needs_level_3)

    def output_dims(self, x: Operand) -> Shape:
        return self.padded_shape(x)

    def result(self, output: Operand, x: Operand) -> Array:
        return self.surrounded(output, x, stored_zero(output))


class PadV2(Padded):
    name = "PAD_V2"
    takes = dict.fromkeys(("input", "value"), Padded.takes["input"])
    nnapi = moving(
        69, [X, MARGINS, Data("value", SCALAR_OF_T, like_first=True)], since(3, *REAL), rules.max_rank(4)
    )

    def output_dims(self, x: Operand, value: Operand) -> Shape:
        check_equal("the size of the value", value.size, 1)
        check_alike(x, value)
        return self.padded_shape(x)

    def result(self, output: Operand, x: Operand, value: Operand) -> Array:
        return self.surrounded(output, x, converted(value, output).reshape(()))


class MirrorPad(Padded):
    """Symmetric padding repeats the edge, and reflection does not."""

    name = "MIRROR_PAD"
    exact = True
    mode: Literal["reflect", "symmetric"]
    nnapi = moving(
        104,
        [X, MARGINS, coded("mode", {0: "reflect", 1: "symmetric"})],
        since(7, *REAL, I32),
        _pair_for_each_axis,
        rules.output_like_input,
    )

    def output_dims(self, x: Operand) -> Shape:
        check_choice("mode", self.mode, ("reflect", "symmetric"))
        shape = self.padded_shape(x)
        for n, margins in zip(x.dims, self.paddings, strict=True):
            if any(margin > larger(0, n - (self.mode == "reflect")) for margin in margins):
                raise BadData(f"an axis of length {n} is too short for the {self.mode} padding {margins}")
        return shape

    def result(self, output: Operand, x: Operand) -> Array:
        stored = converted(x, output)
        return np.pad(stored, self.paddings, self.mode) if x.rank else stored
