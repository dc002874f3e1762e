"""A loop over the leading axis, which lets a sequence be compiled without unrolling it."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnapy.graph import Array, BadData, Graph, Inputs, Shape
from nnapy.ops.control import Control, Runner


class Scan(Control):
    """Runs `body` once for each index of the leading axis of the per-step inputs.

    Inputs: `carried` initial states, `stepped` per-step inputs, then inputs that every step sees whole.
    The body takes the same, each per-step input without its leading axis. It gives the new states and
    then its per-step results. Outputs: the last states, then those results stacked in the order of
    the inputs, whichever way the loop runs. Every shape in the body is static.
    """

    name = "SCAN"
    body: Graph
    carried: int
    stepped: int
    reverse: bool = False

    def subgraphs(self) -> Iterator[Graph]:
        return iter((self.body,))

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        taken, made = self.body.parameters, self.body.results
        if len(inputs) != len(taken) or not 0 <= self.carried < self.carried + self.stepped <= len(taken):
            raise BadData(f"there must be {len(taken)} inputs, at least one of them with a value per step")
        first = inputs[self.carried]
        steps = first.dims[:1] if first is not None else ()
        for position, (operand, inner) in enumerate(zip(inputs, taken, strict=True)):
            is_stepped = 0 <= position - self.carried < self.stepped
            shape = (*(steps or (0,)), *inner.dims) if is_stepped else inner.dims
            if operand is None or (operand.dtype, operand.dims) != (inner.dtype, shape):
                raise BadData(f"input {position} must be {inner.dtype}{list(shape)}, not {operand}")
        states = [(state.dtype, state.dims) for state in taken[: self.carried]]
        if states != [(state.dtype, state.dims) for state in made[: self.carried]]:
            raise BadData("the body must give states of the types and shapes that it takes")
        return [shape for _, shape in states] + [(*steps, *result.dims) for result in made[self.carried :]]

    def interpret(self, inputs: Sequence[Array | None], runners: Sequence[Runner]) -> Sequence[Array]:
        values = [value for value in inputs if value is not None]
        states: Sequence[Array] = values[: self.carried]
        sequences, invariants = values[self.carried :][: self.stepped], values[self.carried + self.stepped :]
        steps = range(len(sequences[0]))
        results = self.body.results[self.carried :]
        stacks = [np.empty((len(steps), *result.dims), result.dtype) for result in results]
        for step in reversed(steps) if self.reverse else steps:
            made = runners[0]([*states, *(sequence[step, ...] for sequence in sequences), *invariants])
            states = made[: self.carried]
            for stack, value in zip(stacks, made[self.carried :], strict=True):
                stack[step] = value
        return [*states, *stacks]
