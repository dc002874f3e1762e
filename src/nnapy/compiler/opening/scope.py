"""Opens the operations of one graph in turn, and follows the sizes that its small tensors hold."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from nnapy.compiler.opening import values
from nnapy.compiler.opening.records import Measuring, Placing, SizeTensor, with_sizes
from nnapy.compiler.opening.unknowns import Unknowns
from nnapy.graph import Array, BadData, Graph, GraphBuilder, Operand, Operation, Shape
from nnapy.graph.size import (
    NotOpen,
    Requirements,
    Unknown,
    as_ruled,
    assuming,
    is_open,
    larger,
    size_of,
    smaller,
    typical,
)
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.composite import Composite
from nnapy.ops.evaluate import advanced, inferred, shaped
from nnapy.ops.folding import FoldingBudget
from nnapy.ops.indexing import DynamicUpdateSlice
from nnapy.ops.shaping import RankOf, ShapeOf
from nnapy.ops.slicing import Cut, Slice

# A guess at a number that is read from data.
TYPICAL_COUNT = 64


class Refused(Exception):
    """A rule raised for the typical sizes, after making these comparisons."""

    def __init__(self, comparisons: Requirements) -> None:
        self.comparisons = comparisons


class Scope:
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
        self.examples: dict[int, Array | None] = {}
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
        self._add_ordinary(operation)

    @contextmanager
    def _ruling(self) -> Iterator[None]:
        """Lets a shape rule compare sizes. If it then raises, other typical sizes may satisfy it."""
        own = Requirements()
        try:
            with assuming(own):
                yield
        except BadData as error:
            raise Refused(own) from error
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
        elif isinstance(op, DynamicUpdateSlice) and (self.is_repeated or is_sized) and inputs[0].rank:
            # As a piece among copies of the rest, which a loop then leaves where they are.
            pairs = zip(self._sizes_of(operation.reads[2], 1), inputs[0].dims, inputs[1].dims, strict=True)
            start = tuple(smaller(larger(first, 0), length - part) for first, length, part in pairs)
            self._emit(Operation(Placing(start=start), operation.inputs[:2], operation.outputs))
        else:
            self._add_shaped(operation)

    def _add_shaped(self, operation: Operation) -> None:
        if not self._is_folded(operation):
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
        example = self._example(index)
        guesses = [guess] * operand.size if example is None else map(int, example.flat)
        unknowns = [self.unknowns.new(lowest, each) for each in guesses]
        self.measure = self._start_measure(unknowns, [index])
        self.sizes[index] = np.array([size_of(unknown) for unknown in unknowns], object).reshape(operand.dims)
        self.from_data.add(index)
        return self.sizes[index]

    def _example(self, index: int) -> Array | None:
        """What a small tensor holds at typical sizes, if that follows from them, as by way of floats."""
        operand, producer = self.operands[index], self.producers.get(index)
        if index in self.sizes:
            return (
                np.array([typical(size) for size in self.sizes[index].flat])
                .astype(operand.dtype)
                .reshape(operand.dims)
            )
        if operand.value is not None or not values.is_small(operand) or producer is None:
            return operand.value
        if index not in self.examples and not any(producer.op.subgraphs()):
            given = [self._example(source) for source in producer.reads]
            operation, operands = _alone(
                producer._replace(op=with_sizes(producer.op, lambda u: u.typical)), self.operands
            )
            for place, value in enumerate(given):
                operands[place] = operands[place]._replace(value=value)
            if all(value is not None for value in given) and all(map(values.is_small, operands)):
                with suppress(BadData):
                    advanced(operation, operands, FoldingBudget())
            self.examples[index] = operands[len(given) + producer.outputs.index(index)].value
        return self.examples.get(index)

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


def _alone(operation: Operation, operands: Sequence[Operand]) -> tuple[Operation, list[Operand]]:
    """Numbered anew, with its operands as they now are."""
    places = itertools.count()
    inputs = tuple(None if index is None else next(places) for index in operation.inputs)
    renumbered = Operation(operation.op, inputs, tuple(next(places) for _ in operation.outputs))
    return renumbered, [operands[index] for index in (*operation.reads, *operation.outputs)]


def _has_sizes(*values: object) -> bool:
    return any(_has_sizes(*value) if type(value) is tuple else is_open(value) for value in values)
