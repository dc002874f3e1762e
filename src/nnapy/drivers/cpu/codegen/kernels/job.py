"""A step as the scheduler sees it: rows of work that touch known stretches of memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from nnapy.compiler.ir.expr import Expr, accumulator, constant_view
from nnapy.compiler.ir.steps import CoreT, Step
from nnapy.compiler.ir.view import RawBuffer, View, coalesced
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array, DType
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import is_open, larger, smaller, typical
from nnapy.lazy import cached_attribute

FEW_ITEMS = 8


class Access(NamedTuple):
    """Row r touches `extent` bytes of the buffer, from `start + r × step`."""

    buffer: RawBuffer
    start: int
    step: int
    extent: int

    @staticmethod
    def of(view: View) -> "Access":
        size, (low, high), stride = view.dtype.itemsize, view.select(0).span, view.strides[0]
        low += (view.shape[0] - 1) * smaller(stride, 0)
        return Access(view.buffer, low * size, larger(stride, 0) * size, (high - low) * size)


class Job(ABC):
    """Any range of rows, and of columns, can be computed by itself. Costs are estimates in cycles."""

    name: str
    # Calls are given a multiple of this many rows, except that the last takes what remains.
    grain = 1
    columns = 1
    # For the whole of the job. Each call adds `call_cycles`.
    cycles: float
    multiply_adds = 0
    arithmetic = "float32"
    # How many bytes before or after a temporary it may read.
    overread = 0
    overreads_constant = False
    # Whether it works in its output or in scratch memory, so that no two tasks may compute the same row.
    is_exclusive = False
    # Whether its code follows from its step alone, whatever the constants that the step reads hold.
    is_generic = False
    # The constant data that every call reads.
    weights: RawBuffer | None = None

    def __init__(self, step: Step, processor: Processor) -> None:
        self.step, self.processor, self.target = step, processor, TARGETS[processor.target]
        self.costs = self.target.costs
        self.call_cycles = self.costs.call
        self.shape = step.out.shape
        self.rows = self.shape[0]
        # The memory that `emit` has asked for to work in.
        self.scratches: list[RawBuffer] = []

    @abstractmethod
    def emit(self, f: Routine) -> None: ...

    def written(self) -> Access:
        return Access.of(self.step.out)

    def read(self) -> list[Access]:
        return [access for formula in self.step.formulas() for access in accesses(formula)]

    @cached_attribute
    def touched(self) -> list[Access]:
        """What it writes, and then all that it reads."""
        return [self.written(), *self.read()]

    @property
    def is_open(self) -> bool:
        """Whether only a run can tell what it touches."""
        sizes = (size for a in self.touched for size in (*a[1:], a.buffer.home.size))
        return is_open(self.rows, self.columns, self.step.out.size, *sizes)

    @property
    def weight_bytes(self) -> int:
        return self.weights.nbytes if self.weights else 0

    def formula_cycles(self, formula: Expr) -> float:
        """For one vector."""
        operations = sum(bool(node.args) or node.op == "load" for node in formula.walk())
        return self.costs.operation * operations + (
            self.costs.byte_store if formula.is_byte else self.costs.store
        )

    def set_grain(self, merged: int, least: int) -> None:
        """To whole lines of the image, of `merged` rows each, and to at least `least` rows."""
        self.grain = merged * ceil_div(least, likely(merged)) if likely(merged) < likely(self.rows) else least


def accesses(formula: Expr) -> list[Access]:
    """A load from a computed position may touch anything."""
    return [
        Access(node.view.buffer, 0, 0, node.view.buffer.nbytes) if node.args else Access.of(node.view)
        for node in formula.loads()
    ]


def with_fewest_axes(step: Step[CoreT], count: int, others: Sequence[View] = ()) -> tuple[Step[CoreT], int]:
    """The step with its first `count` axes merged where possible, and how many rows each old row became."""
    views = [step.out, *step.result.views(), *others]
    shape = coalesced(views, 0, count)
    leading = next((length for length in step.out.shape[:count] if length != 1), 1)
    step = step.with_views(lambda view: view.regroup(0, count, shape))
    if not is_few(leading):
        return step, shape[0] // leading
    # Threads share rows, so those had better not be an open batch. Nor may the axis of the vectors.
    if shape[0] == leading and len(shape) > 1 and step.out.rank > 2:
        step = step.with_views(lambda view: view.transpose([1, 0, *range(2, view.rank)]))
    return step, 1


def is_few(length: int) -> bool:
    """Whether it is open, and mostly 1."""
    return is_open(length) and typical(length) <= FEW_ITEMS


def likely(length: int) -> int:
    """A length for a cost model. An open one is taken to be long enough to need good code."""
    return max(typical(length), FEW_ITEMS) if is_open(length) else length


def even_tile(lengths: Sequence[int], most: int, unit: int = 1) -> int:
    """The size, up to `most` and in whole `unit`s if possible, that covers `lengths` with least overlap."""
    if is_open(*lengths):
        # What overlaps is a small share of a length of several tiles.
        fitting = min(most, min(map(likely, lengths)) // 4)
        return max(fitting - fitting % unit, min(unit, most))
    most = min(most, *lengths)
    sizes = range(unit, most + 1, unit) or [most]
    return min(
        sizes, key=lambda size: sum(math.ceil(length / size) * (size + unit / 2) for length in lengths)
    )


def without_bias(result: Expr, dtype: DType, axes: Sequence[int]) -> tuple[Expr, Array | None]:
    """Takes out of `result` a constant that is added to the accumulator and varies only along `axes`."""
    total = accumulator(dtype)
    users = [node for node in result.walk() if total in node.args]
    bias = constant_view(users[0].args[1]) if len(users) == 1 and users[0].op == "add" else None
    if bias is None or any(stride for axis, stride in enumerate(bias.strides) if axis not in axes):
        return result, None
    kept = bias.closed().select(*(slice(None if axis in axes else 1) for axis in range(bias.rank)))
    return result.substitute({users[0]: total}), kept.array()
