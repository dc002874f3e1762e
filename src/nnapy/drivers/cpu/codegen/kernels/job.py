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


class Access(NamedTuple):
    """Row r touches `extent` bytes of the buffer, from `start + r × step`."""

    buffer: RawBuffer
    start: int
    step: int
    extent: int

    @staticmethod
    def of(view: View) -> "Access":
        size = view.dtype.itemsize
        low, high = (view.select(0) if view.strides[0] >= 0 else view).span
        return Access(view.buffer, low * size, max(view.strides[0], 0) * size, (high - low) * size)

    def touched(self, first: int, stop: int) -> tuple[int, int]:
        """The bytes that the rows from `first` to `stop` lie in."""
        end = self.start + (stop - 1) * self.step + self.extent
        return max(self.start + first * self.step, 0), min(end, self.buffer.nbytes)

    def rows_within(self, low: int, high: int, rows: int) -> tuple[int, int]:
        """Those of the first `rows` rows that touch the bytes from `low` to `high`."""
        if not self.step:
            return (0, rows) if self.start < high and low < self.start + self.extent else (0, 0)
        first = (low - self.start - self.extent) // self.step + 1
        return max(first, 0), min(ceil_div(high - self.start, self.step), rows)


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
    # Whether it works in its output or in scratch memory, so that no two tasks may compute the same row.
    is_exclusive = False
    # The constant data that every call reads.
    weights: RawBuffer | None = None

    def __init__(self, step: Step, processor: Processor) -> None:
        self.step, self.processor, self.target = step, processor, TARGETS[processor.target]
        self.costs = self.target.costs
        self.call_cycles = self.costs.call
        self.shape = step.out.shape
        self.rows = self.shape[0]

    @abstractmethod
    def emit(self, f: Routine) -> None: ...

    def written(self) -> Access:
        return Access.of(self.step.out)

    def read(self) -> list[Access]:
        return [access for formula in self.step.formulas() for access in accesses(formula)]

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
        self.grain = merged * ceil_div(least, merged) if merged < self.rows else least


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
    leading = next((length for length in step.out.shape[:count] if length > 1), 1)
    return step.with_views(lambda view: view.regroup(0, count, shape)), shape[0] // leading


def even_tile(lengths: Sequence[int], most: int, unit: int = 1) -> int:
    """The size, up to `most` and in whole `unit`s if possible, that covers `lengths` with least overlap."""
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
    kept = bias.select(*(slice(None if axis in axes else 1) for axis in range(bias.rank)))
    return result.substitute({users[0]: total}), kept.array()
