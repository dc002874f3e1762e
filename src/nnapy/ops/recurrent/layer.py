"""What RNN and LSTM records share: running a layer for one step, along a sequence, or both ways."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapy.graph import BadData, Inputs, Op, Operand, Quantization, Shape
from nnapy.ops.activation import Logistic, Relu, Relu1, Relu6, Tanh
from nnapy.ops.attributes import Activation
from nnapy.ops.base.sizes import Sizes
from nnapy.ops.composite import Composite, Symbols, operand_of, required, symbols_of
from nnapy.ops.composite.tracing import Symbol, apply, concatenate, scan
from nnapy.ops.linear import FullyConnected
from nnapy.ops.nnapi.signature import BOOL, FLOATS, OUTPUT, Attribute, Data, Signature, Slot, coded, since
from nnapy.ops.shaping import Transpose

ACTIVATION = coded("activation", {0: "none", 1: "relu", 2: "relu1", 3: "relu6", 4: "tanh", 6: "sigmoid"})
TIME_MAJOR = Attribute("time_major", BOOL)
MERGE_OUTPUTS = Attribute("merge_outputs", BOOL)
_ACTIVATIONS: dict[str, type[Op]] = {
    "relu": Relu,
    "relu1": Relu1,
    "relu6": Relu6,
    "tanh": Tanh,
    "sigmoid": Logistic,
}


def for_each_direction(*slots: Data) -> list[Data]:
    return [slot._replace(name=f"{way}_{slot.name}") for way in ("forward", "backward") for slot in slots]


def one_way_signatures(
    code: int, inputs: Sequence[Slot], states: Sequence[Data], sequences: Sequence[Data] = (OUTPUT,)
) -> list[Signature]:
    """A sequence operation gives its last states too from level 4."""
    return [
        Signature(code, inputs, since(3, *FLOATS), outputs=sequences, fixed={"with_state": False}),
        Signature(code, inputs, since(4, *FLOATS), outputs=[*sequences, *states]),
    ]


def two_way_signatures(code: int, inputs: Sequence[Slot], states: Sequence[Data]) -> list[Signature]:
    return [
        *one_way_signatures(code, inputs, for_each_direction(*states), for_each_direction(OUTPUT)),
        *one_way_signatures(code, inputs, for_each_direction(*states)),
    ]


def activate(x: Symbol, activation: Activation) -> Symbol:
    return x if activation == "none" else x.apply(_ACTIVATIONS[activation]())


def dense(x: Symbol, weights: Sequence[Symbol], biases: Sequence[Symbol] = ()) -> Symbol:
    """One float32 product with all of `weights`, stacked."""
    matrix = _stacked_int8(weights) or concatenate([part.real() for part in weights], axis=0)
    bias = concatenate([part.real() for part in biases], axis=0) if biases else None
    return apply(FullyConnected(), [x.real(), matrix, bias], np.float32)


def _stacked_int8(weights: Sequence[Symbol]) -> Symbol | None:
    """Constant dynamic-range weights as one matrix that is still 8-bit, with a scale for each row."""
    scales: list[float] = []
    for part in (symbol.operand for symbol in weights):
        whole = part.quantization
        if (
            part.value is None
            or part.dtype != np.int8
            or whole is None
            or whole != Quantization.uniform(whole.scale)
        ):
            return None
        scales += [whole.scale] * part.dims[0]
    stacked = np.concatenate([symbol.operand.data for symbol in weights])
    return Symbol(Operand.constant(stacked, Quantization(tuple(scales), (0,) * len(scales), axis=0)))


class Layer:
    """The weights and initial states of one direction, and the arithmetic of its cell."""

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        """The shapes of the states. `sizes` holds "batch", "features" and any "aux_features"."""
        raise NotImplementedError

    def initial_states(self) -> list[Symbol]:
        raise NotImplementedError

    def project(self, x: Symbol, aux: Symbol | None) -> Symbol:
        """The part of a step that needs no state, for any number of rows."""
        raise NotImplementedError

    def step(self, projected: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        """The next states. The first is also the output."""
        raise NotImplementedError


class Direction(NamedTuple):
    layer: Layer
    x: Symbol | None
    aux: Symbol | None = None

    def check(self, sizes: Sizes, *leading: str) -> list[Shape]:
        """The shapes of the states. Only the `leading` axes are shared with other directions."""
        own = Sizes(sizes)
        x = own.match("input", operand_of(self.x), *leading, "features")
        own.match_if_given("auxiliary input", operand_of(self.aux), *leading, "aux_features")
        own.at_least(1, "features")
        sizes.update({axis: own[axis] for axis in leading})
        return self.layer.check(own, x)

    def step(self) -> list[Symbol]:
        return self.layer.step(self.layer.project(required(self.x), self.aux), self.layer.initial_states())

    def run(self, time_major: bool, reverse: bool) -> tuple[Symbol, Sequence[Symbol]]:
        """The output of every step, and the last states."""

        def reordered(sequence: Symbol) -> Symbol:
            first, second, width = sequence.shape
            if time_major:
                return sequence
            if 1 in (first, second):
                return sequence.reshape(second, first, width)
            return sequence.apply(Transpose(permutation=(1, 0, 2)))

        x = reordered(required(self.x))
        steps, batch, features = x.shape
        aux = reordered(self.aux).reshape(steps * batch, self.aux.shape[2]) if self.aux else None
        projected = self.layer.project(x.reshape(steps * batch, features), aux)
        by_step = projected.reshape(steps, batch, projected.shape[1])
        outputs, states = scan(self.layer.step, by_step, self.layer.initial_states(), reverse)
        return reordered(outputs), states


def both_ways(
    forward: Layer, backward: Layer, x: Symbol | None, aux: Symbol | None, aux_weights: Symbols
) -> list[Direction]:
    """With weights of its own, `aux` feeds both layers. Without, it is the backward layer's input."""
    if not any(aux_weights):
        return [Direction(forward, x), Direction(backward, aux or x)]
    if aux is None:
        raise BadData("auxiliary weights need an auxiliary input")
    return [Direction(forward, x, aux), Direction(backward, x, aux)]


class Sequential(Composite):
    """Gives the output sequence of each direction and then, `with_state`, the last states of each."""

    # Whether sequences are [steps, batch, features], rather than [batch, steps, features].
    time_major: bool
    with_state: bool = True

    def directions(self, inputs: Symbols) -> list[Direction]:
        """The forward direction, and perhaps the backward one."""
        raise NotImplementedError

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        axes = ("steps", "batch") if self.time_major else ("batch", "steps")
        sizes = Sizes()
        states = [direction.check(sizes, *axes) for direction in self.directions(symbols_of(inputs))]
        widths = [shapes[0][1] for shapes in states]
        if self.attributes.get("merge_outputs"):
            widths = [sum(widths)]
        sequences = [(sizes[axes[0]], sizes[axes[1]], width) for width in widths]
        return [*sequences, *(shape for shapes in states for shape in shapes if self.with_state)]

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        runs = [each.run(self.time_major, reverse=i > 0) for i, each in enumerate(self.directions(inputs))]
        sequences = [sequence for sequence, _ in runs]
        if self.attributes.get("merge_outputs"):
            sequences = [concatenate(sequences, axis=2)]
        return [*sequences, *(state for _, states in runs for state in states if self.with_state)]


class Bidirectional(Sequential):
    # Whether the two output sequences are one, concatenated along the features.
    merge_outputs: bool
