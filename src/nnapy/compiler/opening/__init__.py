"""Gives every tensor of a graph a shape, in terms of unknowns where only a run can tell.

The unknowns are the open lengths of the inputs, the integers that are read from data to serve as attributes
or counts, and the lengths that a loop or a branch changes. The records' own shape rules run on them, and
whatever a rule takes for granted becomes a requirement of the `Measuring` before it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nnapy.compiler.opening import values
from nnapy.compiler.opening.batches import image_by_image
from nnapy.compiler.opening.hoisting import hoisted, unchanged_inputs
from nnapy.compiler.opening.records import Inlined, Measuring, Placing, SizeTensor, with_sizes
from nnapy.compiler.opening.unknowns import Unknowns
from nnapy.graph import Array, BadData, Graph, GraphBuilder, Operand, Operation, Shape
from nnapy.graph.size import (
    NotOpen,
    Requirements,
    Unknown,
    as_ruled,
    assuming,
    at_most,
    is_open,
    larger,
    least,
    same,
    size_of,
    smaller,
    typical,
)
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.composite import Composite
from nnapy.ops.control import If, While
from nnapy.ops.control.scan import Scan
from nnapy.ops.evaluate import advanced, inferred, shaped
from nnapy.ops.folding import FoldingBudget
from nnapy.ops.indexing import DynamicUpdateSlice
from nnapy.ops.shaping import RankOf, ShapeOf
from nnapy.ops.slicing import Cut, Slice

MOST_PASSES = 48
# The guesses that cost models start from. An image's side is a multiple of the usual strides.
TYPICAL_BATCH, TYPICAL_LENGTH, TYPICAL_SIDE, TYPICAL_COUNT = 2, 128, 224, 64


class Opened(NamedTuple):
    graph: Graph
    # The first unknowns are the inputs' open lengths, in order.
    given: int
    unknowns: int
    measures: list[Measuring]


class _Argument(NamedTuple):
    """What a graph is told of an input."""

    shape: Shape
    constant: Array | None = None
    sizes: Array | None = None


class _Refused(Exception):
    """A rule raised for the typical sizes, after making these comparisons."""

    def __init__(self, comparisons: Requirements) -> None:
        self.comparisons = comparisons


def opened(graph: Graph) -> Opened:
    """`graph` has been specialised, and the ranks of the inputs that it uses are known. Raises NotOpen."""
    unknowns = Unknowns()
    for _ in range(MOST_PASSES):
        measures: list[Measuring] = []
        try:
            result = _outermost(graph, unknowns, measures)
        except _Refused as refusal:
            unknowns.adjust(refusal.comparisons)
            continue
        equated = [unknowns.equate(each) for measure in measures for each in measure.requirements.equal]
        if not any(equated):
            if unknowns.count == unknowns.given:
                result = image_by_image(result, measures)
            return Opened(result, unknowns.given, unknowns.count, measures)
    raise NotOpen("no sizes were found that the shape rules accept")


def check_sizes(measure: Measuring, lengths: Sequence[int]) -> None:
    """Applies the rules that `measure` guards to the values that the unknowns had, for their errors."""

    def value_of(unknown: Unknown) -> int:
        return lengths[unknown.number]

    for place, operation, operands in measure.guarded:
        actual = [with_sizes(operand, value_of) for operand in operands]
        with BadData.raised_in(place):
            inferred(operation._replace(op=with_sizes(operation.op, value_of)), actual)


def _outermost(graph: Graph, unknowns: Unknowns, measures: list[Measuring]) -> Graph:
    unknowns.count = 0
    unknowns.given = sum((operand.shape or ()).count(None) for operand in graph.parameters)
    scope = _Scope(graph, unknowns, measures, "", is_repeated=False)
    for index in graph.inputs:
        operand, lengths = graph.operands[index], []
        for axis, length in enumerate(operand.shape or ()):
            if length is None:
                unknown = unknowns.new(1, _guess(operand, axis))
                length = unknowns.solved(unknown)
                scope.require(length - size_of(unknown), size_of(unknown) - length, size_of(unknown) - 1)
            lengths.append(length)
        if operand.shape is not None:
            scope.operands[index] = operand._replace(shape=None)
            scope.give(index, tuple(lengths))
    return scope.finished(is_specialised=True)


def _guess(operand: Operand, axis: int) -> int:
    assert operand.shape is not None
    is_image = len(operand.shape) >= 4
    if axis == 0 and (is_image or None in operand.shape[1:]):
        return TYPICAL_BATCH
    return TYPICAL_SIDE if is_image else TYPICAL_LENGTH


class _Scope:
    """One graph, as it is being opened. `place` says where it is called from."""

    def __init__(
        self, graph: Graph, unknowns: Unknowns, measures: list[Measuring], place: str, is_repeated: bool
    ) -> None:
        self.graph, self.unknowns, self.measures = graph, unknowns, measures
        self.place, self.is_repeated, self.here = place, is_repeated, place
        self.builder = GraphBuilder(graph.operands)
        self.operands = self.builder.operands
        self.budget = FoldingBudget()
        self.producers: dict[int, Operation] = {}
        # The elements of small tensors of integers, where they are known as sizes.
        self.sizes: dict[int, Array] = {}
        self.from_data: set[int] = set()
        self.measure = self._start_measure([], [])

    def finished(self, is_specialised: bool = False) -> Graph:
        for position, operation in enumerate(self.graph.operations):
            self.here = f"{self.place}operation {position} ({operation.op.name})"
            touched = (self.graph.operands[index] for index in (*operation.reads, *operation.outputs))
            op = operation.op
            is_plain = not (isinstance(op, Deferred | Composite) or any(op.subgraphs()) or op.padded())
            if is_specialised and is_plain and all(operand.is_static for operand in touched):
                self._emit(operation)
            else:
                self.add(operation)
        return self.builder.build(self.graph.inputs, self.graph.outputs, self.graph.relaxed)

    def require(self, *sizes: int) -> None:
        for size in sizes:
            self.measure.requirements.add(size)

    def give(self, index: int, shape: Shape) -> None:
        """Sets an operand's shape, which must agree with what it declares."""
        with self._ruling():
            self.operands[index] = shaped(self.operands[index], shape)._replace(shape=shape)

    def add(self, operation: Operation) -> None:
        if isinstance(operation.op, Deferred):
            operation = self._resolved(operation, operation.op)
        op = operation.op
        if isinstance(op, While):
            self._add_while(operation, op)
        elif isinstance(op, If):
            self._add_if(operation, op)
        else:
            self._add_ordinary(operation)

    @contextmanager
    def _ruling(self) -> Iterator[None]:
        """Lets a shape rule compare sizes. If it then raises, other typical sizes may satisfy it."""
        own = Requirements()
        try:
            with assuming(own):
                yield
        except BadData as error:
            raise _Refused(own) from error
        self.measure.requirements.sizes |= own.sizes
        self.measure.requirements.equal += own.equal

    def _start_measure(self, unknowns: list[Unknown], sources: list[int]) -> Measuring:
        measure = Measuring(
            number=len(self.measures), unknowns=unknowns, requirements=Requirements(), guarded=[]
        )
        self.measures.append(measure)
        self.builder.emit(measure, sources, [])
        return measure

    def _emit(self, operation: Operation) -> None:
        self.builder.operations.append(operation)
        self.producers |= dict.fromkeys(operation.outputs, operation)

    def _add_ordinary(self, operation: Operation) -> None:
        op, inputs = operation.op, [self.operands[index] for index in operation.reads]
        self.measure.guarded.append((self.here, *_alone(operation, self.operands)))
        is_sized = _has_sizes(*op.attributes.values(), *(operand.shape for operand in inputs))
        with self._ruling():
            if is_sized:
                inferred(operation, self.operands)
            elif advanced(operation, self.operands, self.budget) is None:
                return
        outputs = [self.operands[index] for index in operation.outputs]
        if op.padded() or not all(out.is_static for out in outputs):
            self._add_padded(operation)
        elif isinstance(op, ShapeOf | RankOf):
            self._define(
                operation, [np.array(inputs[0].dims if isinstance(op, ShapeOf) else inputs[0].rank, object)]
            )
        elif isinstance(op, Composite):
            self._add_composite(operation, op)
        elif isinstance(op, Scan):
            body = self._called(op.body, [_Argument(operand.dims) for operand in op.body.parameters])
            self._emit(operation._replace(op=op.replace(body=body)))
            self.measure = self._start_measure([], [])
        elif isinstance(op, DynamicUpdateSlice) and (self.is_repeated or is_sized) and inputs[0].rank:
            # As a piece among copies of the rest, which a loop then leaves where they are.
            pairs = zip(self._sizes_of(operation.reads[2], 1), inputs[0].dims, inputs[1].dims, strict=True)
            start = tuple(smaller(larger(first, 0), length - part) for first, length, part in pairs)
            self._emit(Operation(Placing(start=start), operation.inputs[:2], operation.outputs))
        elif not self._is_folded(operation):
            self._emit(operation)

    def _is_folded(self, operation: Operation) -> bool:
        """Computes what depends on shapes alone. What depends on data is left to wrap as integers do."""
        if self.from_data.intersection(operation.reads) or (results := self._followed(operation)) is None:
            return False
        self._define(operation, results)
        return True

    def _followed(self, operation: Operation) -> list[Array] | None:
        inputs, outputs = (
            [self.operands[index] for index in side] for side in (operation.reads, operation.outputs)
        )
        known = [self.sizes.get(index, self.operands[index].value) for index in operation.reads]
        given = [value for value in known if value is not None]
        if len(given) < len(known) or not values.is_followed(operation.op, inputs, outputs):
            return None
        with self._ruling():
            exact = [
                value if value.dtype == object else value.astype(np.int64).astype(object) for value in given
            ]
            return values.followed(operation.op, inputs, exact, outputs)

    def _define(self, operation: Operation, results: list[Array]) -> None:
        for index, sizes in zip(operation.outputs, results, strict=True):
            if is_open(*sizes.flat):
                self.sizes[index] = sizes
                self._emit(Operation(SizeTensor(sizes=tuple(sizes.flat)), (), (index,)))
            else:
                self.operands[index] = self.operands[index].holding(sizes.astype(self.operands[index].dtype))

    def _sizes_of(self, index: int, guess: int) -> Array:
        """A tensor's elements, traced as far back as can be, so that i and i + 1 share an unknown."""
        operand = self.operands[index]
        if operand.value is not None or index in self.sizes:
            return self.sizes[index] if operand.value is None else operand.value
        if not values.may_hold_sizes(operand):
            raise NotOpen(f"the value of {operand} is needed")
        producer = self.producers.get(index)
        sides = producer and ([self.operands[i] for i in side] for side in (producer.reads, producer.outputs))
        if producer and sides and values.is_followed(producer.op, *sides):
            for source in producer.reads:
                self._sizes_of(source, guess)
            if (results := self._followed(producer)) is not None:
                self.sizes |= zip(producer.outputs, results, strict=True)
                self.from_data.update(producer.outputs)
                return self.sizes[index]
        return self._read(index, -math.inf, guess)

    def _read(self, index: int, lowest: float, guess: int) -> Array:
        operand = self.operands[index]
        unknowns = [self.unknowns.new(lowest, guess) for _ in range(operand.size)]
        self.measure = self._start_measure(unknowns, [index])
        self.sizes[index] = np.array([size_of(unknown) for unknown in unknowns], object).reshape(operand.dims)
        self.from_data.add(index)
        return self.sizes[index]

    def _resolved(self, operation: Operation, op: Deferred) -> Operation:
        guess = 2 if issubclass(op.record, Cut) else TYPICAL_COUNT
        given = [
            None if index is None else self._sizes_of(index, guess) for index in operation.inputs[-op.count :]
        ]
        with self._ruling():
            return Operation(op.make(*given), operation.inputs[: -op.count], operation.outputs)

    def _add_padded(self, operation: Operation) -> None:
        """An operation that finds out how many rows it gives is given room for all that there can be."""
        padded = operation.op.padded()
        if padded is None:
            raise NotOpen(f"the shapes of {operation.op.name} depend on its data")
        outputs = [self.operands[index] for index in operation.outputs]
        rooms = [self.builder.add(out._replace(shape=None)) for out in outputs]
        counter = self.builder.add(Operand(np.dtype(np.int32), None))
        self.add(Operation(padded, operation.inputs, (*rooms, counter)))
        # An output may be declared with the length that the data is expected to give it.
        ruled = as_ruled(operation.op.shapes, [self.operands[index] for index in operation.reads])
        most = typical(self.operands[rooms[0]].dims[0])
        count = self._read(counter, 0, min(most, TYPICAL_COUNT)).item()
        for room, shape, index in zip(rooms, ruled, operation.outputs, strict=True):
            dims = self.operands[room].dims
            size = (count, *dims[1:]) if shape is None else dims
            self.add(Operation(Slice(begin=(0,) * len(dims), size=size), (room,), (index,)))

    def _add_composite(self, operation: Operation, op: Composite) -> None:
        builder = GraphBuilder()
        sources = [None if index is None else builder.add(self.operands[index]) for index in operation.inputs]
        results = [builder.add(self.operands[index]) for index in operation.outputs]
        with self._ruling():
            op.decompose(builder, sources, results)
        self._inline(
            builder.build([index for index in sources if index is not None], results),
            operation.reads,
            operation.outputs,
        )

    def _inline(self, graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        body = self._called(graph, list(map(self._argument, inputs)))
        self._emit(Operation(Inlined(body=body), tuple(inputs), tuple(outputs)))
        self._finish_call(outputs, [result.dims for result in body.results])

    def _argument(self, index: int) -> _Argument:
        sizes = None if index in self.from_data else self.sizes.get(index)
        return _Argument(self.operands[index].dims, self.operands[index].value, sizes)

    def _called(self, graph: Graph, arguments: Sequence[_Argument], is_repeated: bool = False) -> Graph:
        scope = _Scope(graph, self.unknowns, self.measures, f"{self.here}: ", is_repeated or self.is_repeated)
        for index, (shape, constant, sizes) in zip(graph.inputs, arguments, strict=True):
            scope.give(index, shape)
            if constant is not None:
                scope.operands[index] = scope.operands[index].holding(constant)
            if sizes is not None:
                scope.sizes[index] = sizes
        return scope.finished()

    def _finish_call(self, outputs: Sequence[int], shapes: Sequence[Shape]) -> None:
        self.measure = self._start_measure([], [])
        for index, shape in zip(outputs, shapes, strict=False):
            self.give(index, shape)

    def _check_call(self, operation: Operation) -> None:
        if None in operation.inputs:
            raise NotOpen(f"an input of {operation.op.name} is omitted")
        with self._ruling():
            operation.op.shapes([self.operands[index] for index in operation.reads])

    def _add_if(self, operation: Operation, op: If) -> None:
        self._check_call(operation)
        condition, *inputs = operation.reads
        if (decided := self.operands[condition].value) is not None:
            self._inline(op.then_graph if decided.item() else op.else_graph, inputs, operation.outputs)
            return
        first, second = (self._called(graph, list(map(self._argument, inputs))) for graph in op.subgraphs())
        shapes = []
        for one, other in zip(first.results, second.results, strict=True):
            if one.rank != other.rank:
                raise NotOpen("the branches give different ranks")
            shapes.append(
                tuple(
                    a
                    if same(a, b)
                    else size_of(self.unknowns.new(max(min(least(a), least(b)), 0), typical(a)))
                    for a, b in zip(one.dims, other.dims, strict=True)
                )
            )
        self._emit(operation._replace(op=op.replace(then_graph=first, else_graph=second)))
        self._finish_call(operation.outputs, shapes)

    def _add_while(self, operation: Operation, op: While) -> None:
        self._check_call(operation)
        arguments, body = self._settled(op, operation.reads)
        if moved := hoisted(op, body.operands):
            prelude, op = moved
            extra = [self.builder.add(result._replace(shape=None)) for result in prelude.results]
            self._inline(prelude, operation.reads, extra)
            operation = operation._replace(inputs=(*operation.inputs, *extra))
            arguments, body = self._settled(op, operation.reads)
        condition = self._called(op.condition, arguments)
        with self._ruling():
            if condition.results[0].size != 1:
                raise BadData("the condition must hold one value")
        self._emit(operation._replace(op=op.replace(condition=condition, body=body)))
        self._finish_call(operation.outputs, [argument.shape for argument in arguments])

    def _settled(self, op: While, inputs: Sequence[int]) -> tuple[list[_Argument], Graph]:
        """The arguments of any round, with an unknown for each length that rounds change; and the body."""
        unchanged = unchanged_inputs(op.body)
        # The least value of each length that changes, by input and axis.
        changing: dict[tuple[int, int], float] = {}
        while True:
            arguments = list(map(self._argument, inputs))
            for position, (initial, _, _) in enumerate(arguments):
                if position not in unchanged:
                    lengths = (
                        size_of(
                            self.unknowns.new(changing[position, axis], max(typical(length), TYPICAL_COUNT))
                        )
                        if (position, axis) in changing
                        else length
                        for axis, length in enumerate(initial)
                    )
                    arguments[position] = _Argument(tuple(lengths))
            body, before = self._called(op.body, arguments, is_repeated=True), dict(changing)
            for position, (result, argument) in enumerate(zip(body.results, arguments, strict=False)):
                if result.rank != len(argument.shape):
                    raise NotOpen("a loop changes a rank")
                for axis, (following, length) in enumerate(zip(result.dims, argument.shape, strict=True)):
                    if (position, axis) in changing:
                        changing[position, axis] *= at_most(int(changing[position, axis]), following)
                    elif not same(following, length):
                        changing[position, axis] = at_most(1, length)
            if changing == before:
                return arguments, body


def _alone(operation: Operation, operands: Sequence[Operand]) -> tuple[Operation, list[Operand]]:
    """Numbered anew, with its operands as they now are."""
    places = itertools.count()
    inputs = tuple(None if index is None else next(places) for index in operation.inputs)
    renumbered = Operation(operation.op, inputs, tuple(next(places) for _ in operation.outputs))
    return renumbered, [operands[index] for index in (*operation.reads, *operation.outputs)]


def _has_sizes(*values: object) -> bool:
    return any(_has_sizes(*value) if type(value) is tuple else is_open(value) for value in values)
