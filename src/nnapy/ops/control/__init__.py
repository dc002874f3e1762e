"""IF and WHILE: operations that call other graphs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from nnapy.graph import Array, BadData, Graph, Inputs, Op, Operand, Shape
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.graph.limits import TimeLimits
from nnapy.ops.evaluate import evaluate
from nnapy.ops.nnapi.control import IF, WHILE

Runner = Callable[[Sequence[Array | None]], Sequence[Array]]


# A record's reference receives only tensors, so the limits reach nested loops through the context.
_limits = ContextVar("limits", default=TimeLimits())  # noqa: B039 (immutable)
time_limits = _limits.get


@contextmanager
def limited(limits: TimeLimits) -> Iterator[None]:
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


def check_deadline() -> None:
    deadline = time_limits().deadline
    if deadline is not None and time.monotonic_ns() > deadline:
        raise MissedDeadlineTransient("the deadline passed between two operations")


def loop_too_long(timeout: int) -> MissedDeadlineTransient:
    return MissedDeadlineTransient(f"the loop ran for longer than its {timeout / 1e9:g} s")


class Control(Op):
    """An operation that calls `subgraphs()`. The reference and the runtime differ only in how they do."""

    compiled = True

    def interpret(self, inputs: Sequence[Array | None], runners: Sequence[Runner]) -> Sequence[Array]:
        """The outputs, given a way to run each of the subgraphs."""
        raise NotImplementedError

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        runners = [partial(evaluate, graph, between=check_deadline) for graph in self.subgraphs()]
        return self.interpret([None if operand is None else operand.data for operand in inputs], runners)

    # Graphs hold arrays, which neither hash nor compare to a bool.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        sizes = ", ".join(f"<{len(graph.operations)} operations>" for graph in self.subgraphs())
        return f"{type(self).__name__}({sizes})"


class If(Control):
    """Inputs: the condition, then the arguments of either branch."""

    name = "IF"
    subgraph_runs = 0.5
    nnapi = IF
    then_graph: Graph
    else_graph: Graph

    def subgraphs(self) -> Iterator[Graph]:
        return iter((self.then_graph, self.else_graph))

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        if not inputs or inputs[0] is None:
            raise BadData("the condition is missing")
        _check_condition(inputs[0])
        _check_arguments("then", self.then_graph, inputs[1:])
        _check_arguments("else", self.else_graph, inputs[1:])
        first, second = self.then_graph.results, self.else_graph.results
        _check_types("the else graph's outputs", second, first)
        return [_common_shape(a, b) for a, b in zip(first, second, strict=True)]

    def interpret(self, inputs: Sequence[Array | None], runners: Sequence[Runner]) -> Sequence[Array]:
        return runners[0 if _holds(inputs[0]) else 1](inputs[1:])


class While(Control):
    """Both graphs take every input. The body's outputs replace the first inputs for the next round.

    The operation's outputs are the last values of the first `count` inputs.
    """

    name = "WHILE"
    subgraph_runs = 8.0
    nnapi = WHILE
    condition: Graph
    body: Graph
    count: int

    def subgraphs(self) -> Iterator[Graph]:
        return iter((self.condition, self.body))

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        _check_arguments("condition", self.condition, inputs)
        _check_arguments("body", self.body, inputs)
        if len(self.condition.outputs) != 1:
            raise BadData(f"the condition graph must have one output, not {len(self.condition.outputs)}")
        _check_condition(self.condition.results[0])
        carried = self.body.results
        if not self.count <= len(carried) <= len(inputs):
            raise BadData(f"the body must have {self.count} to {len(inputs)} outputs, not {len(carried)}")
        _check_types("the body graph's outputs", carried, inputs[: len(carried)])
        return [_common_shape(carried[i], inputs[i]) for i in range(self.count)]

    def interpret(self, inputs: Sequence[Array | None], runners: Sequence[Runner]) -> Sequence[Array]:
        condition, body = runners
        timeout, expiry, values = time_limits().loop_timeout, None, list(inputs)
        while _holds(condition(values)[0]):
            check_deadline()
            if expiry and time.monotonic_ns() > expiry:
                raise loop_too_long(timeout)
            carried = body(values)
            # The first round may have had to compile the body.
            expiry = expiry or time.monotonic_ns() + timeout
            values[: len(carried)] = carried
        results = [value for value in values[: self.count] if value is not None]
        if len(results) != self.count:
            raise BadData("an input that becomes an output of the loop is omitted")
        return results


def _holds(condition: Array | None) -> bool:
    if condition is None or condition.size != 1:
        raise BadData(f"the condition must hold one value, not {0 if condition is None else condition.size}")
    return bool(condition.item())


def _common_shape(first: Operand, second: Operand | None) -> Shape | None:
    return first.dims if second is not None and first.is_static and first.shape == second.shape else None


def _check_condition(operand: Operand) -> None:
    if operand.dtype != bool or (operand.is_static and operand.size != 1):
        raise BadData(f"the condition must be one bool, not {operand}")


def _check_arguments(role: str, graph: Graph, arguments: Inputs) -> None:
    _check_types(f"the {role} graph's inputs", graph.parameters, arguments)


def _check_types(subject: str, operands: Sequence[Operand], expected: Inputs) -> None:
    if len(operands) != len(expected):
        raise BadData(f"{subject} must number {len(expected)}, not {len(operands)}")
    for position, (operand, other) in enumerate(zip(operands, expected, strict=True)):
        if other is not None and operand.dtype != other.dtype:
            raise BadData(f"number {position} of {subject} must be {other.dtype}, not {operand}")
