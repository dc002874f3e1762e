"""The basic recurrent layer: state = activation(weights × x + recurrent weights × state + bias)."""

from collections.abc import Sequence

from nnapy.graph import Inputs, Operand, Shape
from nnapy.ops.attributes import Activation
from nnapy.ops.base.checks import fixed_count
from nnapy.ops.base.sizes import FLOATING, Sizes
from nnapy.ops.composite import Composite, Symbols, operand_of, required, symbols_of
from nnapy.ops.composite.tracing import Symbol
from nnapy.ops.nnapi.signature import F16, F32, OUTPUT, Data, Signature, X, coded
from nnapy.ops.recurrent import layer
from nnapy.ops.recurrent.layer import Bidirectional, Direction, Layer, Sequential, activate, dense

STATE = Data("state")
LAYER_SLOTS = (Data("weights"), Data("recurrent_weights"), Data("bias", optional=True), STATE)


class RnnLayer(Layer):
    def __init__(self, activation: Activation, tensors: Symbols, aux_weights: Symbol | None = None) -> None:
        self.activation = activation
        self.weights, self.recurrent, self.bias, self.state = tensors
        self.aux_weights = aux_weights

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        FLOATING.check("input", x)
        sizes.match("weights", operand_of(self.weights), "units", "features")
        sizes.match("recurrent weights", operand_of(self.recurrent), "units", "units")
        sizes.match_if_given("bias", operand_of(self.bias), "units")
        if "aux_features" in sizes:
            sizes.match("auxiliary weights", operand_of(self.aux_weights), "units", "aux_features")
        sizes.at_least(1, "units")
        return [sizes.match("state", operand_of(self.state), "batch", "units", kind=FLOATING).dims]

    def initial_states(self) -> list[Symbol]:
        return [required(self.state).real()]

    def project(self, x: Symbol, aux: Symbol | None) -> Symbol:
        total = dense(x, [required(self.weights)], [self.bias] if self.bias else [])
        return total + dense(aux, [required(self.aux_weights)]) if aux else total

    def step(self, projected: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        return [activate(projected + dense(states[0], [required(self.recurrent)]), self.activation)]


def _forward(activation: Activation, inputs: Symbols) -> Direction:
    x, *tensors = fixed_count(inputs, 5)
    return Direction(RnnLayer(activation, tensors), x)


class Rnn(Composite):
    """x, weights, recurrent weights, bias, state -> state, output."""

    name = "RNN"
    activation: Activation

    nnapi = Signature(24, [X, *LAYER_SLOTS, layer.ACTIVATION], {F32: 1, F16: 3}, outputs=[STATE, OUTPUT])

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        return _forward(self.activation, symbols_of(inputs)).check(Sizes(), "batch") * 2

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        return _forward(self.activation, inputs).step() * 2


class SequenceRnn(Sequential):
    """The inputs of `Rnn` -> output, state."""

    name = "UNIDIRECTIONAL_SEQUENCE_RNN"
    activation: Activation

    nnapi = layer.one_way_signatures(
        93, [X, *LAYER_SLOTS, layer.ACTIVATION, coded("time_major", {0: False, 1: True})], [STATE]
    )

    def directions(self, inputs: Symbols) -> list[Direction]:
        return [_forward(self.activation, inputs)]


class BidirectionalSequenceRnn(Bidirectional):
    """x, the four tensors of each direction, an auxiliary input and its weights for each direction."""

    name = "BIDIRECTIONAL_SEQUENCE_RNN"
    activation: Activation

    nnapi = layer.two_way_signatures(
        43,
        [
            X,
            *layer.for_each_direction(*LAYER_SLOTS),
            Data("aux", optional=True),
            *layer.for_each_direction(Data("aux_weights", optional=True)),
            layer.ACTIVATION,
            layer.TIME_MAJOR,
            layer.MERGE_OUTPUTS,
        ],
        [STATE],
    )

    def directions(self, inputs: Symbols) -> list[Direction]:
        x, *tensors, aux, forward_aux, backward_aux = fixed_count(inputs, 12)
        forward = RnnLayer(self.activation, tensors[:4], forward_aux)
        backward = RnnLayer(self.activation, tensors[4:], backward_aux)
        return layer.both_ways(forward, backward, x, aux, [forward_aux, backward_aux])
