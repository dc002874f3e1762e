"""The LSTM cell: its tensors, the rules between them, and a step in floating point."""

from collections.abc import Sequence
from typing import NamedTuple

from nnapy.graph import BadData, Op, Operand, Shape
from nnapy.ops.arithmetic import Rsqrt
from nnapy.ops.attributes import Activation
from nnapy.ops.base.checks import check_positive
from nnapy.ops.base.sizes import FLOATING, NUMBERS, Elements, Sizes
from nnapy.ops.composite import Symbols, operand_of, required
from nnapy.ops.composite.tracing import Symbol, concatenate
from nnapy.ops.recurrent.layer import Layer, activate, dense
from nnapy.ops.reduction import Mean

GATES = ("input", "forget", "cell", "output")
PEEPING_GATES = ("input", "forget", "output")
NORMALIZATION_EPSILON = 1e-8


class Cell(Op):
    """The attributes that the LSTM records share."""

    activation: Activation = "tanh"
    # Bounds on the magnitudes of the cell state and of the projected output. 0 is no bound.
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class OneWayCell(Cell):
    # For integer cells: the scales of the gates before normalization, and of the projection's input.
    gate_scales: tuple[float, ...] = ()
    hidden_scale: float = 0.0
    hidden_zero_point: int = 0


class Kinds(NamedTuple):
    """The element types of a form of the cell."""

    activations: Elements
    cell_state: Elements
    matrices: Elements
    vectors: Elements
    biases: Elements


def _by_gate(symbols: Symbols, gates: Sequence[str] = GATES) -> dict[str, Symbol]:
    return {gate: symbol for gate, symbol in zip(gates, symbols, strict=False) if symbol}


class LstmLayer(Layer):
    """Each group of tensors holds those that are given, by gate.

    Without input weights, the input gate is one minus the forget gate. Peepholes, layer normalization
    and the projection are optional too. Recurrent weights of rank 1 are diagonal matrices.
    """

    kinds = Kinds(FLOATING, FLOATING, NUMBERS, NUMBERS, FLOATING)

    def __init__(self, tensors: Symbols, op: Cell, aux_weights: Symbols = ()) -> None:
        """`tensors` are inputs 1 to 23 of NNAPI's LSTM, leaving out the scalars."""
        self.weights, self.recurrent = _by_gate(tensors[:4]), _by_gate(tensors[4:8])
        self.peepholes, self.biases = _by_gate(tensors[8:11], PEEPING_GATES), _by_gate(tensors[11:15])
        self.projection, self.projection_bias, self.output_state, self.cell_state = tensors[15:19]
        self.norms, self.aux_weights = _by_gate(tensors[19:]), _by_gate(aux_weights)
        self.op = op
        self.gates = GATES if "input" in self.weights else GATES[1:]
        self.is_diagonal = any(len(each.shape) == 1 for each in self.recurrent.values())

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        kinds = self.kinds
        kinds.activations.check("input", x)
        check_positive("clipping thresholds", self.op.cell_clip, self.op.projection_clip, or_zero=True)
        outputs = "outputs" if self.projection and not self.is_diagonal else "cells"

        def match(role: str, symbol: Symbol | None, kind: Elements, *axes: str) -> Shape:
            return sizes.match(role, operand_of(symbol), *axes, kind=kind).dims

        def match_gates(
            role: str, group: dict[str, Symbol], kind: Elements, *axes: str, gates: Sequence[str] = GATES
        ) -> None:
            for gate in gates:
                if gate in self.gates:
                    match(f"{gate} gate's {role}", group.get(gate), kind, "cells", *axes)

        match_gates("weights", self.weights, kinds.matrices, "features")
        match_gates("recurrent weights", self.recurrent, kinds.matrices, *[outputs] * (not self.is_diagonal))
        match_gates("bias", self.biases, kinds.biases)
        if self.peepholes:
            match_gates("peephole weights", self.peepholes, kinds.vectors, gates=PEEPING_GATES)
        if self.norms:
            match_gates("normalization weights", self.norms, kinds.vectors)
        if "aux_features" in sizes:
            match_gates("auxiliary weights", self.aux_weights, kinds.matrices, "aux_features")
        if "input" not in self.weights and "input" in self.recurrent:
            raise BadData("the input gate must have both its weights and its recurrent weights, or neither")
        if self.projection or self.projection_bias:
            match("projection weights", self.projection, kinds.matrices, outputs, "cells")
        if self.projection_bias:
            match("projection bias", self.projection_bias, kinds.biases, outputs)
        sizes.at_least(1, "cells", outputs)
        return [
            match("output state", self.output_state, kinds.activations, "batch", outputs),
            match("cell state", self.cell_state, kinds.cell_state, "batch", "cells"),
        ]

    def of_gates(self, group: dict[str, Symbol]) -> list[Symbol]:
        return [group[gate] for gate in self.gates]

    def step(self, projected: Symbol, states: Sequence[Symbol]) -> list[Symbol]:
        output, cell = states
        sums, width = self.add_recurrent(projected, output), cell.shape[1]

        def gate(name: str, seen: Symbol) -> Symbol:
            total = sums.columns(self.gates.index(name) * width, width)
            if name in self.peepholes:
                total = self.add_peephole(name, total, seen)
            return self.squash(name, self.normalize(name, total) if self.norms else total)

        forget = gate("forget", cell)
        admit = gate("input", cell) if "input" in self.gates else None
        cell = self.next_cell(cell, forget, admit, gate("cell", cell))
        return [self.next_output(cell, gate("output", cell)), cell]

    # The arithmetic, which the integer forms replace.

    def initial_states(self) -> list[Symbol]:
        return [required(self.output_state).real(), required(self.cell_state).real()]

    def project(self, x: Symbol, aux: Symbol | None) -> Symbol:
        total = dense(x, self.of_gates(self.weights), [] if self.norms else self.of_gates(self.biases))
        return total + dense(aux, self.of_gates(self.aux_weights)) if aux else total

    def add_recurrent(self, projected: Symbol, output: Symbol) -> Symbol:
        weights = self.of_gates(self.recurrent)
        if self.is_diagonal:
            return projected + concatenate([output * diagonal.real() for diagonal in weights], axis=1)
        return projected + dense(output, weights)

    def add_peephole(self, gate: str, total: Symbol, cell: Symbol) -> Symbol:
        return total + cell * self.peepholes[gate].real()

    def normalize(self, gate: str, total: Symbol) -> Symbol:
        mean = Mean(axes=(1,), keep_dims=True)
        centred = total - total.apply(mean)
        inverse = ((centred * centred).apply(mean) + NORMALIZATION_EPSILON).apply(Rsqrt())
        return centred * inverse * self.norms[gate].real() + self.biases[gate].real()

    def squash(self, gate: str, total: Symbol) -> Symbol:
        return activate(total, self.op.activation if gate == "cell" else "sigmoid")

    def next_cell(self, cell: Symbol, forget: Symbol, admit: Symbol | None, candidate: Symbol) -> Symbol:
        return clipped(forget * cell + (admit or 1 - forget) * candidate, self.op.cell_clip)

    def next_output(self, cell: Symbol, gate: Symbol) -> Symbol:
        hidden = gate * activate(cell, self.op.activation)
        if not self.projection:
            return hidden
        projected = dense(hidden, [self.projection], [self.projection_bias] if self.projection_bias else [])
        return clipped(projected, self.op.projection_clip)


def clipped(x: Symbol, bound: float) -> Symbol:
    """A bound of 0 is no bound."""
    return x.clip(-bound, bound) if bound > 0 else x
