"""Merges each step into its only reader, so that what passes between them stays in registers.

There are two ways. Either keeps each element computed once, and no step ever has two cores.

    inlined:   t = a + b;  y = sum(t[::2])       →   y = sum(a[::2] + b[::2])
    appended:  t = conv(x);  y[2:] = max(t, 0)   →   y[2:] = max(conv(x), 0)

Inlining keeps the reader's iteration, and sees the producer's views through the reader's view of `t`. It
fails if that view wraps around an axis of `t`. Appending keeps the producer's iteration, as a core needs,
and reshapes the reader's views to it. It fails unless the reader visits all of `t` exactly once.
"""

from collections import Counter, defaultdict

import numpy as np

from nnapy.compiler.ir.expr import Expr, Load, load
from nnapy.compiler.ir.procedures import Procedure
from nnapy.compiler.ir.steps import Item, Reduction, Step
from nnapy.compiler.ir.view import RawBuffer, View, coalesced
from nnapy.graph.size import typical

# Past this many nodes a formula gains little, and its values no longer fit in registers.
LARGEST_FORMULA = 120


def fuse(steps: list[Item]) -> list[Item]:
    """A formula between two cores joins the first if it can: it usually narrows what passes between them."""
    return _fused(_fused(steps, into_cores=False), into_cores=True)


def _fused(steps: list[Item], into_cores: bool) -> list[Item]:
    """Works backwards, so that both arms of a diamond have merged before their common source is tried."""
    writers = Counter(buffer for step in steps for buffer in step.writes())
    readers: dict[RawBuffer, set[int]] = defaultdict(set)
    kept: dict[int, Item] = {}
    for place in reversed(range(len(steps))):
        step = steps[place]
        if isinstance(step, Step) and step.out.buffer.is_temporary and step.out.is_whole:
            buffer = step.out.buffer
            if writers[buffer] == len(readers[buffer]) == 1:
                (reader,) = readers[buffer]
                consumer = kept[reader]
                if isinstance(consumer, Step) and (merged := _merged(step, consumer, into_cores)):
                    place, step = reader, merged
        kept[place] = step
        for view in step.reads():
            readers[view.buffer].add(place)
    return [kept[place] for place in sorted(kept)]


def _merged(producer: Step, consumer: Step, into_cores: bool) -> Step | None:
    buffer, core = producer.out.buffer, consumer.core
    if core and not into_cores:
        return None
    if core and not isinstance(core, Reduction) and any(view.buffer is buffer for view in core.reads()):
        return None
    uses = {use for formula in consumer.formulas() for use in formula.loads() if use.view.buffer is buffer}
    size = sum(len(formula.walk()) for formula in (producer.result, *consumer.formulas()))
    # Reading an element twice would mean computing it twice.
    may_repeat = (
        any(use.args for use in uses) or typical(sum(use.view.size for use in uses) - buffer.size) > 0
    )
    if may_repeat or size > LARGEST_FORMULA:
        return None
    merged = None if producer.core else _inlined(producer, consumer, uses)
    if merged is None and core is None and len(uses) == 1:
        merged = _appended(producer, consumer, uses.pop())
    return merged and merged._replace(operands=tuple(dict.fromkeys(producer.operands + consumer.operands)))


def _inlined(producer: Step, consumer: Step, uses: set[Load]) -> Step | None:
    """The consumer, computing the producer's formula wherever it read the result."""
    rank = producer.out.rank
    shape = coalesced([producer.out, *producer.result.views()], 0, rank)
    formula = producer.result.with_views(lambda view: view.regroup(0, rank, shape))
    replacements: dict[Expr, Expr] = {}
    for use in uses:
        moved = _seen_through(use.view, formula, shape)
        if moved is None or (consumer.core and not _is_streamed(formula)):
            return None
        # Whole vectors that were read from a computed position must stay whole, in a tile of any shape.
        tiled = 2 if isinstance(consumer.core, Reduction) else consumer.out.rank if consumer.core else 1
        if _gathers(moved, tiled) and (consumer.core or not _gathers(formula, 1)):
            return None
        replacements[use] = moved
    return consumer.with_formulas(lambda expr: expr.substitute(replacements))


def _seen_through(reader: View, formula: Expr, shape: tuple[int, ...]) -> Expr | None:
    located = reader.locate(shape)
    if located is None:
        return None
    first, steps = located
    return formula.with_views(lambda v: v.restride(reader.shape, steps @ v.strides, sum(first * v.strides)))


def _appended(producer: Step, consumer: Step, use: Load) -> Step | None:
    """The producer, with the consumer as the end of its formula."""
    order = [
        int(axis) for axis in np.argsort([-typical(stride) for stride in use.view.strides], kind="stable")
    ]
    if not use.view.transpose(order).is_whole:
        return None
    views = [consumer.out, *consumer.result.views()]
    shape = producer.out.shape
    moved = {view: reshaped for view in views if (reshaped := view.transpose(order).reshape(shape))}
    if len(moved) < len(set(views)):
        return None
    consumer = consumer.with_views(moved.__getitem__)
    # A core or a gather keeps its order of work, so what joins it must suit that order.
    is_in_order = _is_streamed(consumer.result, consumer.out) and not _gathers(consumer.result, len(shape))
    if not is_in_order and (producer.core or _gathers(producer.result, len(shape))):
        return None
    is_copy = consumer.result is load(producer.out) and consumer.out.is_dense
    if isinstance(producer.core, Procedure) and not is_copy:
        return None
    result = consumer.result.substitute({load(producer.out): producer.result})
    return producer._replace(out=consumer.out, result=result)


def _moving_strides(view: View) -> list[int]:
    return [stride for length, stride in zip(view.shape, view.strides, strict=True) if length != 1]


def _gathers(formula: Expr, axes: int) -> bool:
    """Whether some load's position is computed, and changes along the innermost `axes` axes."""
    offsets = (view for node in formula.loads() for arg in node.args for view in arg.views())
    return any(any(_moving_strides(view)[-axes:]) for view in offsets)


def _is_streamed(formula: Expr, *others: View) -> bool:
    """Whether all memory is visited in order along the innermost axis, as suits the inside of a core."""
    views = (*others, *(node.view for node in formula.loads()))
    return all(stride in (0, 1) for view in views for stride in _moving_strides(view)[-1:])
