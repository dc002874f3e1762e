"""The LSTM cell: its tensors, the rules between them, and a step in floating point."""

from collections.abc import Sequence
from typing import NamedTuple

from nnapy.graph import BadData, Operand, Shape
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

    def __init__(
        self,
        tensors: Symbols,
        activation: Activation,
        cell_clip: float,
        projection_clip: float,
        aux_weights: Symbols = (),
    ) -> None:
        """`tensors` are inputs 1 to 23 of NNAPI's LSTM, leaving out the scalars."""
        self.weights, self.recurrent = _by_gate(tensors[:4]), _by_gate(tensors[4:8])
        self.peepholes, self.biases = _by_gate(tensors[8:11], PEEPING_GATES), _by_gate(tensors[11:15])
        self.projection, self.projection_bias, self.output_state, self.cell_state = tensors[15:19]
        self.norms, self.aux_weights = _by_gate(tensors[19:]), _by_gate(aux_weights)
        self.activation, self.cell_clip, self.projection_clip = activation, cell_clip, projection_clip
        self.gates = GATES if "input" in self.weights else GATES[1:]
        self.is_diagonal = any(len(each.shape) == 1 for each in self.recurrent.values())

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        kinds = self.kinds
        kinds.activations.check("input", x)
        check_positive("clipping thresholds", self.cell_clip, self.projection_clip, or_zero=True)
        outputs = "outputs" if self.projection and not self.is_diagonal else "cells"

        def match(
            role: str, group: dict[str, Symbol], kind: Elements, *axes: str, gates: Sequence[str] = GATES
        ) -> None:
            for gate in gates:
                if gate in self.gates:
                    sizes.match(f"{gate} gate's {role}", operand_of(group.get(gate)), *axes, kind=kind)

        match("weights", self.weights, kinds.matrices, "cells", "features")
        match(
            "recurrent weights", self.recurrent, kinds.matrices, "cells", *[outputs] * (not self.is_diagonal)
        )
        match("bias", self.biases, kinds.biases, "cells")
        if self.peepholes:
            match("peephole weights", self.peepholes, kinds.vectors, "cells", gates=PEEPING_GATES)
        if self.norms:
            match("normalization weights", self.norms, kinds.vectors, "cells")
        if "aux_features" in sizes:
            match("auxiliary weights", self.aux_weights, kinds.matrices, "cells", "aux_features")
        if "input" not in self.weights and "input" in self.recurrent:
            raise BadData("the input gate must have both its weights and its recurrent weights, or neither")
        if self.projection or self.projection_bias:
            sizes.match(
                "projection weights", operand_of(self.projection), outputs, "cells", kind=kinds.matrices
            )
            sizes.match_if_given(
                "projection bias", operand_of(self.projection_bias), outputs, kind=kinds.biases
            )
        sizes.at_least(1, "cells", outputs)
        return [
            sizes.match(
                "output state", operand_of(self.output_state), "batch", outputs, kind=kinds.activations
            ).dims,
            sizes.match(
                "cell state", operand_of(self.cell_state), "batch", "cells", kind=kinds.cell_state
            ).dims,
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
        return activate(total, self.activation if gate == "cell" else "sigmoid")

    def next_cell(self, cell: Symbol, forget: Symbol, admit: Symbol | None, candidate: Symbol) -> Symbol:
        return clipped(forget * cell + (admit or 1 - forget) * candidate, self.cell_clip)

    def next_output(self, cell: Symbol, gate: Symbol) -> Symbol:
        hidden = gate * activate(cell, self.activation)
        if not self.projection:
            return hidden
        projected = dense(hidden, [self.projection], [self.projection_bias] if self.projection_bias else [])
        return clipped(projected, self.projection_clip)


def clipped(x: Symbol, bound: float) -> Symbol:
    """A bound of 0 is no bound."""
    return x.clip(-bound, bound) if bound > 0 else x
