"""The procedures that combine lines in order, so that sums of floats round as the reference's do."""

import math

from nnapy.compiler.ir.procedures import Procedure, Running, Scattering
from nnapy.compiler.ir.steps import Step
from nnapy.drivers.cpu.codegen.ir import I32, I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import Flow
from nnapy.drivers.cpu.codegen.kernels.procedures.job import RowByRow
from nnapy.drivers.cpu.codegen.vectors.operations import operate
from nnapy.drivers.cpu.processor import Processor

# Each sum waits for the one before it, so this many rows of single numbers advance side by side.
CHAINS = 4


class Run(RowByRow[Running]):
    name = "running total"
    own_axes = 2

    def row_cycles(self) -> float:
        return self.shape[-2] * (2 + self.shape[-1] / self.target.lanes)

    def __init__(self, step: Step[Procedure], processor: Processor) -> None:
        super().__init__(step, processor)
        if self.shape[-1] == 1 and self.rows > 1:
            self.together = CHAINS

    def emit_row(self, flow: Flow, row: list[Value]) -> None:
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

        with flow.when(flow.integer(length) >= 1):
            flow.in_vectors(width, 4 * self.target.lanes, visit)


class Scatter(RowByRow[Scattering]):
    name = "scatter"
    own_axes = 2

    def row_cycles(self) -> float:
        lines, lanes = self.views[1].shape[-1], self.target.lanes
        return math.prod(self.shape[-2:]) / lanes + lines * (4 + self.shape[-1] / lanes)

    def emit_row(self, flow: Flow, row: list[Value]) -> None:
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
