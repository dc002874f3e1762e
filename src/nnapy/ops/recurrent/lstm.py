"""The LSTM records. Their inputs are NNAPI's without the scalars, which is also TFLite's order."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Inputs, Operand, Shape
from nnapy.ops.base.checks import fixed_count
from nnapy.ops.base.sizes import Sizes
from nnapy.ops.composite import Composite, Symbols, symbols_of
from nnapy.ops.composite.tracing import Symbol, constant
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.signature import OUTPUT, Attribute, Data, Signature, SlotType, T, X, since
from nnapy.ops.recurrent import layer
from nnapy.ops.recurrent.layer import Bidirectional, Direction, Sequential, both_ways, for_each_direction
from nnapy.ops.recurrent.lstm_integer import BasicLstmLayer, IntegerLstmLayer
from nnapy.ops.recurrent.lstm_layer import GATES, PEEPING_GATES, Cell, LstmLayer, OneWayCell


def _gate_slots(role: str, type: SlotType = T, optional: Sequence[str] = GATES) -> list[Data]:
    return [Data(f"{gate}_{role}", type, gate in optional) for gate in GATES]


def _weight_slots(matrix: SlotType = T, vector: SlotType = T, bias: SlotType = T) -> list[Data]:
    return [
        *_gate_slots("weights", matrix, optional=["input"]),
        *_gate_slots("recurrent_weights", matrix, optional=["input"]),
        *(Data(f"{gate}_peephole_weights", vector, optional=True) for gate in PEEPING_GATES),
        *_gate_slots("bias", bias, optional=["input"]),
        Data("projection_weights", matrix, optional=True),
        Data("projection_bias", bias, optional=True),
    ]


STATES = (Data("output_state"), Data("cell_state"))
INTEGER_STATES = (STATES[0], Data("cell_state", sig.Q16_SYMM))
CLIPS = (Attribute("cell_clip", sig.FLOAT_OF_T), Attribute("projection_clip", sig.FLOAT_OF_T))
LAYER_SLOTS: list[sig.Slot] = [X, *_weight_slots(), *STATES, layer.ACTIVATION, *CLIPS]
NORM_SLOTS = _gate_slots("norm_weights")


def _forward(op: OneWayCell, inputs: Symbols) -> Direction:
    x, *tensors = fixed_count(inputs, 20, 24)
    is_float = x is None or x.operand.dtype.kind == "f"
    return Direction(LstmLayer(tensors, op) if is_float else IntegerLstmLayer(tensors, op), x)


class Lstm(OneWayCell, Composite):
    """One step -> scratch, output state, cell state, output. The scratch output is zeros."""

    name = "LSTM"
    with_scratch: bool = False

    nnapi = Signature(
        16,
        LAYER_SLOTS,
        since(1, *sig.FLOATS),
        outputs=[Data("scratch"), *STATES, OUTPUT],
        tails=[(3, *NORM_SLOTS)],
        fixed={"with_scratch": True},
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        output, cell = _forward(self, symbols_of(inputs)).check(Sizes(), "batch")
        scratch = (cell[0], cell[1] * (3 if inputs[1] is None else 4))
        return [*[scratch] * self.with_scratch, output, cell, output]

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        output, cell = _forward(self, inputs).step()
        scratch = [constant(np.zeros(outputs[0].dims), outputs[0].dtype)] if self.with_scratch else []
        return [*scratch, output, cell, output]


class QuantizedLstm(Lstm):
    name = "QUANTIZED_LSTM"
    nnapi = Signature(
        95,
        [
            X,
            *_weight_slots(sig.Q8_SYMM, sig.Q16_SYMM, sig.I32),
            *INTEGER_STATES,
            *_gate_slots("norm_weights", sig.Q16_SYMM),
            *CLIPS,
            Attribute("gate_scales", sig.FLOAT, 4),
            Attribute("hidden_zero_point"),
            Attribute("hidden_scale", sig.FLOAT),
        ],
        since(4, sig.Q8_SIGNED),
        outputs=[*INTEGER_STATES, OUTPUT],
    )


class Quantized16BitLstm(Composite):
    """x, four weights, four recurrent weights, four biases, cell state, output -> cell state, output."""

    name = "QUANTIZED_16BIT_LSTM"
    nnapi = Signature(
        73,
        [
            X,
            *_gate_slots("weights", optional=()),
            *_gate_slots("recurrent_weights", optional=()),
            *_gate_slots("bias", sig.I32, optional=()),
            *INTEGER_STATES[::-1],
        ],
        since(3, sig.Q8),
        outputs=[INTEGER_STATES[1], OUTPUT],
    )

    def _direction(self, inputs: Symbols) -> Direction:
        x, *weights, cell, output = fixed_count(inputs, 15)
        tensors = [*weights[:8], None, None, None, *weights[8:], None, None, output, cell]
        return Direction(BasicLstmLayer(tensors, Cell()), x)

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        return self._direction(symbols_of(inputs)).check(Sizes(), "batch")[::-1]

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        return self._direction(inputs).step()[::-1]


class SequenceLstm(Sequential, OneWayCell):
    """The inputs and attributes of `Lstm` -> output, output state, cell state."""

    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"

    nnapi = layer.one_way_signatures(92, [*LAYER_SLOTS, layer.TIME_MAJOR, *NORM_SLOTS], STATES)

    def directions(self, inputs: Symbols) -> list[Direction]:
        return [_forward(self, inputs)]


class BidirectionalSequenceLstm(Bidirectional, Cell):
    """x, weights, states, an auxiliary input, its weights, and optionally normalization weights.

    Each group holds the forward direction's tensors and then the backward one's.
    """

    name = "BIDIRECTIONAL_SEQUENCE_LSTM"

    nnapi = layer.two_way_signatures(
        42,
        [
            X,
            *for_each_direction(*_weight_slots()),
            *for_each_direction(*STATES),
            Data("aux", optional=True),
            *for_each_direction(*_gate_slots("aux_weights")),
            layer.ACTIVATION,
            *CLIPS,
            layer.MERGE_OUTPUTS,
            layer.TIME_MAJOR,
            *for_each_direction(*NORM_SLOTS),
        ],
        STATES,
    )

    def directions(self, inputs: Symbols) -> list[Direction]:
        inputs = fixed_count(inputs, 48, 56)
        x, aux, aux_weights = inputs[0], inputs[39], inputs[40:48]
        groups = (inputs[1:35], inputs[35:39], inputs[48:], aux_weights)

        def one_way(way: int) -> LstmLayer:
            weights, states, norms, own_aux = (
                group[way * len(group) // 2 :][: len(group) // 2] for group in groups
            )
            return LstmLayer([*weights, *states, *norms], self, own_aux)

        return both_ways(one_way(0), one_way(1), x, aux, aux_weights)
