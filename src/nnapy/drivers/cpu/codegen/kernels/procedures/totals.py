"""The procedures that combine lines. Their order is fixed, and so is the rounding of sums of floats."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from nnapy.compiler.ir.procedures import Pooling, Procedure, Running, Scattering, Taps
from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import FLOAT, I32, I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow
from nnapy.drivers.cpu.codegen.kernels.procedures.job import RowByRow
from nnapy.drivers.cpu.codegen.vectors.operations import operate
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.size import typical

# Each sum waits for the one before it, so this many rows of single numbers advance side by side.
CHAINS = 4
TYPICAL_TAPS = 16


class Run(RowByRow[Running]):
    name = "running total"
    own_axes = 2

    def row_cycles(self) -> float:
        return typical(self.shape[-2]) * (2 + typical(self.shape[-1]) / self.target.lanes)

    def __init__(self, step: Step[Procedure], processor: Processor) -> None:
        super().__init__(step, processor)
        if self.shape[-1] == 1 and self.rows != 1:
            self.together = CHAINS

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (x,), (*_, length, width) = flow.f, self.views, self.shape
        last = f.rows(self.rows)[1] - 1
        rows = [[f.intrinsic("smin", row[0] + n, last), *row[1:]] for n in range(self.together)]

        def visit(start: Index, lanes: int) -> None:
            type = Type.of(x.dtype, lanes)
            totals = [flow.variable(flow.read(type, f.element(x, [*row, 0, start]))) for row in rows]
            for row, total in zip(rows, totals, strict=True):
                f.store(total.value, f.element(self.out, [*row, 0, start]))
            with flow.each(1, length) as line:
                for row, total in zip(rows, totals, strict=True):
                    term = flow.read(type, f.element(x, [*row, line, start]))
                    total.value = operate(f, self.method.combine, x.dtype, total.value, term)
                    f.store(total.value, f.element(self.out, [*row, line, start]))

        flow.in_vectors(width, 4 * self.target.lanes, visit)


class Scatter(RowByRow[Scattering]):
    name = "scatter"
    own_axes = 2

    def row_cycles(self) -> float:
        lines, slots, width = map(typical, (self.views[1].shape[-1], *self.shape[-2:]))
        return (slots + lines) * width / self.target.lanes + 4 * lines

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (start, positions, x), (*_, slots, width) = flow.f, self.views, self.shape
        element, combine, lanes = Type.of(x.dtype), self.method.combine, self.target.lanes
        first, out = f.load(element, f.element(start, row)), f.element(self.out, row)
        flow.in_vectors(slots * width, lanes, lambda at, count: flow.write(f.splat(first, count), out, at))

        def visit(at: Index, count: int) -> None:
            target = f.element(self.out, [*row, slot, at])
            term = flow.read(element.times(count), f.element(x, [*row, line, at]))
            f.store(
                operate(f, combine, x.dtype, flow.read(term.type, target), term) if combine else term, target
            )

        with flow.each(0, positions.shape[-1]) as line:
            slot = f.convert("sext", f.load(I32, f.element(positions, [*row, line])), I64)
            with flow.when(slot >= 0):
                flow.in_vectors(width, lanes, visit)


class PoolWindows(RowByRow[Pooling]):
    name = "pool regions"
    own_axes = 3

    def row_cycles(self) -> float:
        return typical(math.prod(self.shape[1:])) * TYPICAL_TAPS / self.target.lanes

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (x, *views), combine = flow.f, self.views, self.method.combine

        def integer(view: View, *index: Value) -> Value:
            return f.convert("sext", f.load(Type.of(view.dtype), f.element(view, [*row, *index])), I64)

        @contextmanager
        def each_tap(taps: Taps, cell: Value) -> Iterator[tuple[Value, Value]]:
            with flow.each(0, integer(taps.counts, cell)) as tap:
                yield (
                    integer(taps.offsets, cell, tap),
                    f.load(FLOAT, f.element(taps.weights, [*row, cell, tap])),
                )

        def visit(start: Index, lanes: int) -> None:
            total = flow.variable(f.constant(FLOAT.times(lanes), 0 if combine == "add" else -math.inf))
            with (
                each_tap(Taps(*views[:3]), cell[0]) as (down, by_row),
                each_tap(Taps(*views[3:]), cell[1]) as (across, by_column),
            ):
                tap = flow.read(total.value.type, f.element(x, row), down + across + start)
                total.value = operate(
                    f, combine, x.dtype, total.value, tap * f.splat(by_row * by_column, lanes)
                )
            f.store(total.value, f.element(self.out, [*row, *cell, start]))

        with flow.every(self.shape[1:3]) as cell:
            flow.in_vectors(self.shape[3], 4 * self.target.lanes, visit)
