"""Seeded random models, with inputs. Each operation is tried on its real values before it is added."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnapy.graph import Array, BadData, Operand
from nnapy.ops.evaluate import evaluate
from nnapy.runtime.model import Model, Tensor
from nnapy.testing.random.operations import FAMILIES, LENGTHS, Dice, Proposal, quantization_arguments

TYPES = (np.float32, np.float16, np.uint8, np.int8)
MOST_OPERATIONS = 30
_MOST_ELEMENTS = 20_000
# Far from float16's limit, so that a device may reorder its sums.
_LARGEST_VALUE = 200
# The scale that NNAPI prescribes for some outputs, and the zero point as an unsigned one.
_PRESCRIBED = {
    "logistic": (1 / 256, 0),
    "softmax": (1 / 256, 0),
    "tanh": (1 / 128, 128),
    "l2_normalization": (1 / 128, 128),
}


class RandomGraph(NamedTuple):
    seed: int
    model: Model
    inputs: list[Array]


def random_graph(seed: int, operations: int | None = None, dtype: DTypeLike | None = None) -> RandomGraph:
    """By default of 1 to 30 operations, starting from one of `TYPES`. Every operation reaches an output."""
    dice = Dice(seed)
    count = operations or dice.randint(1, MOST_OPERATIONS)
    growing = _Growing(dice, np.dtype(dice.choice(TYPES) if dtype is None else dtype))
    while count:
        count -= growing.try_one()
    return RandomGraph(seed, growing.finish(), growing.inputs)


class _Growing:
    def __init__(self, dice: Dice, dtype: np.dtype[Any]) -> None:
        self._dice, self._model = dice, Model()
        self.inputs: list[Array] = []
        # The model's tensor for each of `dice.tensors`, by identity.
        self._tensors: dict[int, Tensor] = {}
        self._results: list[Tensor] = []
        self._read: set[Tensor] = set()
        shape = [_MOST_ELEMENTS]
        while math.prod(shape) > _MOST_ELEMENTS // 4:
            image = [dice.choice((1, 1, 1, 2, 3)), *dice.choices(LENGTHS[:16], k=2), dice.choice(LENGTHS)]
            shape = image if dice.odds(0.7) else dice.choices(LENGTHS, k=dice.randint(1, 3))
        self._add_input(dice.tensor(dtype, shape))

    def try_one(self) -> bool:
        """Adds an operation, unless NNAPI forbids the proposed one or its result would test little."""
        dice = self._dice
        sources = [each for each in dice.tensors if each.dtype in TYPES and each.rank <= 4]
        x = sources[-1] if dice.odds(0.7) else dice.choice(sources)
        (family,) = dice.choices(list(FAMILIES), list(FAMILIES.values()))
        try:
            proposal = self._quantized(family(dice, x))
            results = _results(proposal)
        except BadData:
            return False
        if not all(map(_is_telling, results)):
            return False
        arguments = [self._tensor_for(operand) for operand in proposal.arguments]
        self._read.update(arguments)
        for tensor, result in zip(_apply(self._model, proposal, arguments), results, strict=True):
            self._keep(tensor, result)
            self._results.append(tensor)
        return True

    def finish(self) -> Model:
        self._model.output(*(t for t in self._results if t not in self._read or self._dice.odds(0.05)))
        return self._model.finish()

    def _quantized(self, proposal: Proposal) -> Proposal:
        """With a scale and zero point that suit its output, if that needs any."""
        dtype = np.dtype(proposal.attributes.get("output_type", proposal.arguments[-1].dtype))
        dtype = proposal.arguments[0].dtype if dtype == np.int32 else dtype
        if dtype not in (np.uint8, np.int8) or proposal.method == "if_":
            return proposal
        if proposal.method in _PRESCRIBED:
            scale, zero_point = _PRESCRIBED[proposal.method]
            return _with_output(proposal, scale, zero_point + np.iinfo(dtype).min)
        try:
            _trial(proposal)
        except BadData:
            (real, *_) = _results(_with_output(proposal, 1.0, 0), unrounded=True)
            if _is_telling(real):
                chosen = self._dice.quantization(real.data, dtype)
                return _with_output(proposal, chosen.scale, chosen.zero_point)
        return proposal

    def _tensor_for(self, operand: Operand) -> Tensor:
        if id(operand) in self._tensors:
            return self._tensors[id(operand)]
        if not _is_per_channel(operand) and self._dice.odds(0.8 if operand.dtype == np.bool_ else 0.1):
            return self._add_input(operand)
        return _constant(self._model, operand)

    def _add_input(self, operand: Operand) -> Tensor:
        tensor = self._model.input(operand.dims, operand.dtype, *quantization_arguments(operand))
        self.inputs.append(operand.data)
        self._keep(tensor, operand)
        return tensor

    def _keep(self, tensor: Tensor, operand: Operand) -> None:
        self._tensors[id(operand)] = tensor
        self._dice.tensors.append(operand)


def _with_output(proposal: Proposal, scale: float, zero_point: int) -> Proposal:
    output = {"output_scale": scale, "output_zero_point": zero_point}
    return proposal._replace(attributes=proposal.attributes | output)


def _is_per_channel(operand: Operand) -> bool:
    return operand.quantization is not None and operand.quantization.axis is not None


def _constant(model: Model, operand: Operand) -> Tensor:
    if operand.quantization is None or operand.quantization.axis is None:
        return model.constant(operand.data, operand.dtype, *quantization_arguments(operand))
    return model.constant(
        operand.data, scale=operand.quantization.scales, channel_dim=operand.quantization.axis
    )


def _apply(model: Model, proposal: Proposal, arguments: Sequence[Tensor]) -> list[Tensor]:
    made = getattr(model, proposal.method)(*arguments, **proposal.attributes)
    return made if isinstance(made, list) else [made]


def _trial(proposal: Proposal) -> Model:
    """A model of this operation alone, on constants."""
    model = Model()
    outputs = _apply(model, proposal, [_constant(model, operand) for operand in proposal.arguments])
    if any(tensor.operand.is_static and tensor.operand.size > _MOST_ELEMENTS for tensor in outputs):
        raise BadData("its output is too large")
    model.output(*outputs)
    return model


def _results(proposal: Proposal, unrounded: bool = False) -> list[Operand]:
    graph = _trial(proposal).finish().graph
    operands = list(graph.operands)
    for index in graph.outputs if unrounded else ():
        operands[index] = Operand(np.dtype(np.float32), operands[index].shape)
    values = evaluate(graph._replace(operands=tuple(operands)), [])
    return [operands[index].holding(value) for index, value in zip(graph.outputs, values, strict=True)]


def _is_telling(result: Operand) -> bool:
    """Whether it is finite, of moderate size, and not one value throughout."""
    real = result.real().astype(np.float64)
    if not real.size or not np.abs(real).max() <= _LARGEST_VALUE:
        return False
    return real.size == 1 or bool(np.ptp(real) > 1e-2)
