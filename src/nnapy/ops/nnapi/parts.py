"""Slots, rules and signatures that the data-moving and reducing families share."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import BadData, Inputs, Op, Operand, OperandType, Quantization
from nnapy.ops.nnapi.rules import check_same_quantization, keeps_quantization, rank_of
from nnapy.ops.nnapi.signature import I32, Attribute, Rule, Scope, Signature, Slot

MARGINS = Attribute("paddings", I32, rank=2)


def moving(code: int, slots: Sequence[Slot], types: dict[OperandType, int], *rules: Rule) -> Signature:
    """The signature of an operation that only moves elements."""
    return Signature(code, slots, types, rules=rules, scope=[keeps_quantization])


def never_scalar(signature: Signature) -> Signature:
    """`signature` for a `MayGiveScalar` record."""
    return signature._replace(fixed={"at_least_1d": True}, free=["at_least_1d"])


def output_like_input(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    """The output has the rank and the quantization of the first input."""
    if (x := inputs[0]) is not None:
        check_same_quantization(x, outputs[0])
        if len({rank_of(x), rank_of(outputs[0])} - {None}) > 1:
            raise BadData(f"the output, {outputs[0]}, must have the rank of the input, {x}")


def parameter_shape(slot: int, shape: tuple[int | None, ...]) -> Rule:
    """Input `slot` agrees with `shape`, as far as both are known."""

    def rule(inputs: Inputs, outputs: Sequence[Operand]) -> None:
        operand = inputs[slot]
        if operand is None or operand.shape is None:
            return
        pairs = zip(operand.shape, shape, strict=False)
        if len(operand.shape) != len(shape) or any(len({*pair} - {None}) > 1 for pair in pairs):
            raise BadData(f"input {slot} must be {operand._replace(shape=shape)}, not {operand}")

    return rule


def zero_point_needs_level_3(inputs: Inputs, outputs: Sequence[Operand]) -> int | None:
    """Before level 3, padding stored 0 instead of the zero point."""
    quantization = inputs[0] and inputs[0].quantization
    return 3 if quantization and quantization.zero_point else None


def output_spans(low: int, high: int) -> Scope:
    """A quantized output divides the real numbers from `low` to `high` into its 256 steps."""

    def scope(op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> None:
        output, scale = outputs[0], (high - low) / 256
        if output.quantization is not None:
            zero_point = np.iinfo(output.dtype).min - round(low / scale)
            if output.quantization != Quantization.uniform(scale, zero_point):
                raise BadData(f"the output must have the scale {scale} and the zero point {zero_point}")

    return scope
