"""What all procedures share: the loop over the rows, and memory to work in."""

import math
from abc import abstractmethod
from typing import Generic, TypeVar, cast

from nnapy.compiler.ir.procedures import Method, Procedure
from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import View, coalesced
from nnapy.drivers.cpu.codegen.ir import Value
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import DType
from nnapy.graph.size import typical

MethodT = TypeVar("MethodT", bound=Method)


class RowByRow(Job, Generic[MethodT]):
    """The axes before the last `own_axes` of the output are the rows. All views start with them."""

    is_exclusive = True
    own_axes: int
    # How many rows `emit_row` takes at once, or as many of them as are left.
    together = 1

    def __init__(self, step: Step[Procedure], processor: Processor) -> None:
        views, count = (step.out, *step.core.views), step.out.rank - self.own_axes
        self.leading = coalesced(views, 0, count)
        self.out, *self.views = (view.regroup(0, count, self.leading) for view in views)
        super().__init__(step._replace(out=self.out), processor)
        self.method = cast(MethodT, step.core.method)
        self.cycles = typical(math.prod(self.leading)) * self.row_cycles()

    @abstractmethod
    def row_cycles(self) -> float: ...

    @abstractmethod
    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None: ...

    def read(self) -> list[Access]:
        return [Access.of(view) for view in self.views if view.size]

    def emit(self, f: Routine) -> None:
        flow = ControlFlow(f)
        with flow.each(*f.rows(self.rows), self.together) as first, flow.every(self.leading[1:]) as rest:
            self.emit_row(flow, [first, *rest])

    def scratch(self, f: Routine, dtype: DType, size: int) -> Value:
        """Every row has its own, but a call keeps to that of its first row, which stays in the cache."""
        rows = View.new(dtype, (self.rows, size))
        self.scratches.append(rows.buffer)
        return f.element(rows, f.rows(self.rows)[:1])
