"""Array operations that append steps to a program, or compute at once where all is constant."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir import numeric
from nnapy.compiler.ir.expr import Combine, Expr, Load, accumulator, const, extremes, load, table
from nnapy.compiler.ir.procedures import Method, Procedure
from nnapy.compiler.ir.steps import Contraction, Core, Depthwise, Item, Reduction, Step
from nnapy.compiler.ir.view import View
from nnapy.graph import DType, Shape
from nnapy.graph.size import is_open, larger

Region = tuple[slice, ...]


def identity(combine: Combine, dtype: DType) -> Expr:
    """What a reduction of nothing gives."""
    least, greatest = extremes(dtype)
    return const({"add": 0, "or": 0, "mul": 1, "and": 1, "min": greatest, "max": least}[combine], dtype)


def _over(shape: Shape, formula: Expr) -> Expr:
    """Open lengths that a rule has found equal need not be one polynomial."""
    if all(view.shape == shape for view in formula.views()):
        return formula
    return formula.with_views(lambda view: view.restride(shape, view.strides))


class Emitter:
    def __init__(self, operands: tuple[int, ...] = ()) -> None:
        self.steps: list[Item] = []
        # The graph's operands that new steps are attributed to.
        self.operands = operands

    def write(self, out: View, result: Expr, core: Core | None = None) -> View:
        if out.size:
            self.steps.append(Step(out, _over(out.shape, result), core, self.operands))
        return out

    def map(self, result: Expr, shape: Shape) -> View:
        """A view of `result` at every index of `shape`."""
        if isinstance(result, Load) and not result.args:
            return result.view
        if numeric.is_constant(result):
            return View.constant(numeric.evaluate(result)).broadcast(shape)
        return self.write(View.new(result.dtype, shape), result)

    def tabled(self, formula: Expr, shape: Shape, over: Shape) -> Expr:
        """A formula over `shape`, worked out once and broadcast."""
        view = self.map(formula, shape)
        return table(view.array(), over) if view.is_constant else load(view.broadcast(over))

    def assemble(self, shape: Shape, parts: Sequence[tuple[Region, Expr]]) -> View:
        """A new dense array, each region of which is one formula."""
        dtype = parts[0][1].dtype
        bounds = (bound for region, _ in parts for at in region for bound in (at.start, at.stop))
        if not is_open(*shape, *bounds) and all(numeric.is_constant(result) for _, result in parts):
            array = np.empty(shape, dtype)
            for region, result in parts:
                array[region] = numeric.evaluate(result)
            return View.constant(array)
        out = View.new(dtype, shape)
        for region, result in parts:
            self.write(out.select(*region), result)
        return out

    def copy(self, view: View) -> View:
        return self.assemble(view.shape, [((), load(view))])

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.reshape(shape) or View.of(self.copy(view).buffer, shape)

    def pad(self, view: View, widths: Sequence[tuple[int, int]], fill: View | float) -> View:
        """`view` with a border of `fill`: a number, or a view that broadcasts to the result."""
        if not any(before or after for before, after in widths):
            return view
        if not isinstance(fill, View):
            fill = View.constant(np.array(fill, view.dtype))
        shape = tuple(n + before + after for n, (before, after) in zip(view.shape, widths, strict=True))
        inside = tuple(slice(before, before + n) for n, (before, _) in zip(view.shape, widths, strict=True))
        whole = fill.broadcast(shape)
        borders = [
            (*inside[:axis], border)
            for axis, middle in enumerate(inside)
            for border in (slice(middle.start), slice(middle.stop, None))
        ]
        return self.assemble(
            shape, [*((at, load(whole.select(*at))) for at in borders), (inside, load(view))]
        )

    def reduce(
        self, combine: Combine, body: Expr, shape: Shape, axes: Sequence[int], in_order: bool = False
    ) -> View:
        """`body`, a formula over `shape`, combined along `axes`, which keep a length of one."""
        axes = sorted({axis % len(shape) for axis in axes})
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        result_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        extent = tuple(shape[axis] for axis in axes)
        if math.prod(extent) in (0, 1):
            only = body + 0 if combine == "add" else body  # a sum starts from positive zero
            return self.map(only if all(extent) else identity(combine, body.dtype), result_shape)
        if not (in_order or is_open(*extent)) and numeric.is_constant(body):
            values = np.broadcast_to(numeric.evaluate(body), [1 if is_open(n) else n for n in shape])
            ufunc = numeric.COMBINES[combine]
            return View.constant(ufunc.reduce(values, tuple(axes), body.dtype, keepdims=True)).broadcast(
                result_shape
            )
        body = _over(shape, body).with_views(lambda view: view.transpose([*kept, *axes]))
        out = View.new(body.dtype, [shape[axis] for axis in kept])
        self.write(out, accumulator(body.dtype), Reduction(combine, body, extent, in_order))
        return out.regroup(0, out.rank, result_shape)

    def accumulate(self, core: Contraction | Depthwise, shape: Shape) -> View:
        dtype = core.sum_type
        if not core.weights.size or not core.x.size:
            return self.map(const(0, dtype), shape)
        return self.write(View.new(dtype, shape), accumulator(dtype), core)

    def procedure(self, method: Method, dtype: DType, shape: Shape, *views: View) -> View:
        return self.write(View.new(dtype, shape), accumulator(dtype), Procedure(method, views))

    def cover(self, x: View, fill: View | float, counts: Shape, window: Shape, stride: Shape, dilation: Shape,
              margin: Shape) -> View:  # fmt: skip
        """The sliding windows of x[batch, *space, channel], the first starting `margin` before it."""
        x = x.select(slice(None), *(slice(larger(-before, 0), None) for before in margin))
        widths = []
        for axis, length in enumerate(x.shape[1:-1]):
            reach = (counts[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
            before = larger(margin[axis], 0)
            widths.append((before, larger(reach - before - length, 0)))
        return self.pad(x, [(0, 0), *widths, (0, 0)], fill).windows(counts, window, stride, dilation)
