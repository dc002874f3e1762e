"""The rules and kinds of signature that several families share."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from nnapy.graph import BadData, Graph, Inputs, Op, Operand, OperandType, Quantization
from nnapy.ops.nnapi.signature import Rule, Signature, Slot


def rank_of(operand: Operand | None) -> int | None:
    """None if the operand is absent or its rank is unknown."""
    return None if operand is None or operand.shape is None else len(operand.shape)


def scale_of(operand: Operand | None) -> float:
    """The scale that NNAPI declares: 0 unless the operand is quantized as a whole."""
    quantization = operand and operand.quantization
    return quantization.scale if quantization and quantization.axis is None else 0.0


def graph_of(operand: Operand) -> Graph:
    """The graph that a MODEL operand refers to."""
    if operand.value is None or operand.value.dtype != object:
        raise BadData("a MODEL operand must be given its value, from a finished model, before it is used")
    return cast(Graph, operand.value.item())


def rank_between(least: int, most: int, *slots: int) -> Rule:
    """The given inputs, by default the first, have such a rank if it is known."""

    def rule(inputs: Inputs, outputs: Sequence[Operand]) -> None:
        for slot in slots or (0,):
            rank = rank_of(inputs[slot])
            if rank is not None and not least <= rank <= most:
                wanted = most if least == most else f"{least} to {most}" if least else f"at most {most}"
                raise BadData(f"input {slot} must have rank {wanted}, not {rank}")

    return rule


def max_rank(most: int, *slots: int) -> Rule:
    return rank_between(0, most, *slots)


def exact_rank(rank: int, *slots: int) -> Rule:
    return rank_between(rank, rank, *slots)


def channel_axis(slot: int, axis: int) -> Rule:
    """If input `slot` is quantized per channel, then it is along `axis`."""

    def rule(inputs: Inputs, outputs: Sequence[Operand]) -> None:
        operand = inputs[slot]
        found = operand.quantization.axis if operand and operand.quantization else None
        if found not in (None, axis):
            raise BadData(f"input {slot} must be quantized along dimension {axis}, not {found}")

    return rule


def output_scale_exceeds_product(inputs: Inputs, outputs: Sequence[Operand]) -> bool:
    """Whether the output's scale is above the product of the first two inputs', in float32."""
    with np.errstate(all="ignore"):
        product = np.float32(scale_of(inputs[0])) * np.float32(scale_of(inputs[1]))
    return outputs[0].quantization is None or scale_of(outputs[0]) > float(product)


def small_output_scale_needs_level_3(inputs: Inputs, outputs: Sequence[Operand]) -> int | None:
    return None if output_scale_exceeds_product(inputs, outputs) else 3


def check_same_quantization(operand: Operand, output: Operand) -> None:
    if operand.quantization != output.quantization:
        wanted, found = (q and (q.scale, q.zero_point) for q in (operand.quantization, output.quantization))
        raise BadData(f"the output must have the input's scale and zero point, {wanted}, not {found}")


class Implied:
    """A scope: the model may not choose an output's quantization. No `position` means all outputs."""

    def __init__(
        self, wanted: Callable[[Inputs, Operand], Quantization | None], position: int | None = None
    ) -> None:
        self.wanted, self.position = wanted, position

    def conflicts(self, inputs: Inputs, outputs: Sequence[Operand]) -> Iterator[tuple[int, Quantization]]:
        """Each output that is declared otherwise, with the quantization that it must have."""
        for position, output in enumerate(outputs):
            applies = output.quantization and self.position in (None, position)
            if applies and (wanted := self.wanted(inputs, output)) and wanted != output.quantization:
                yield position, wanted

    def __call__(self, op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> None:
        for position, wanted in self.conflicts(inputs, outputs):
            raise wrong_quantization(position, outputs[position], wanted)


def wrong_quantization(position: int, output: Operand, wanted: Quantization) -> BadData:
    found = output.quantization and (output.quantization.scale, output.quantization.zero_point)
    return BadData(
        f"output {position} must have the scale and zero point {wanted.scale, wanted.zero_point}, not {found}"
    )


def quantized_like(source: int, position: int | None = None) -> Implied:
    """An output has the quantization of input `source`."""
    return Implied(lambda inputs, _: (x := inputs[source]) and x.quantization, position)


def quantized_as(scale: float, position: int) -> Implied:
    return Implied(lambda *_: Quantization.uniform(scale), position)


# NNAPI's data-moving operations do not requantize.
keeps_quantization = quantized_like(0)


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


def output_spans(low: int, high: int) -> Implied:
    """A quantized output divides the real numbers from `low` to `high` into its 256 steps."""
    scale = (high - low) / 256
    return Implied(
        lambda _, output: Quantization.uniform(scale, np.iinfo(output.dtype).min - round(low / scale))
    )
