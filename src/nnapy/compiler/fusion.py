"""Merges each step into its only reader, so that what passes between them stays in registers."""

from collections import Counter, defaultdict

import numpy as np

from nnapy.compiler.expr import Expr, load
from nnapy.compiler.steps import Loop, Reduction, Step
from nnapy.compiler.view import Buffer, View, coalesced

# Past this many nodes a formula gains little, and its values no longer fit in registers.
LARGEST_FORMULA = 120


def fuse(steps: list[Step | Loop]) -> list[Step | Loop]:
    """Works backwards, so that both arms of a diamond have merged before their common source is tried."""
    writers = Counter(buffer for step in steps for buffer in step.writes())
    readers: dict[Buffer, set[int]] = defaultdict(set)
    kept: dict[int, Step | Loop] = {}
    for place in reversed(range(len(steps))):
        step = steps[place]
        if isinstance(step, Step) and step.out.buffer.is_temporary and step.out.is_whole:
            buffer = step.out.buffer
            if writers[buffer] == len(readers[buffer]) == 1:
                (reader,) = readers[buffer]
                consumer = kept[reader]
                if isinstance(consumer, Step) and (merged := _merged(step, consumer)):
                    place, step = reader, merged
        kept[place] = step
        for view in step.reads():
            readers[view.buffer].add(place)
    return [kept[place] for place in sorted(kept)]


def _merged(producer: Step, consumer: Step) -> Step | None:
    buffer, core = producer.out.buffer, consumer.core
    if core and not isinstance(core, Reduction) and any(view.buffer is buffer for view in core.reads()):
        return None
    uses = {use for formula in consumer.formulas() for use in formula.loads() if use.payload.buffer is buffer}
    size = sum(len(formula.walk()) for formula in (producer.result, *consumer.formulas()))
    # Reading an element twice would mean computing it twice.
    if (
        size > LARGEST_FORMULA
        or any(use.args for use in uses)
        or sum(u.payload.size for u in uses) > buffer.size
    ):
        return None
    merged = None if producer.core else _inlined(producer, consumer, uses)
    if merged is None and core is None and len(uses) == 1:
        merged = _appended(producer, consumer, uses.pop())
    return merged and merged._replace(operands=tuple(dict.fromkeys(producer.operands + consumer.operands)))


def _inlined(producer: Step, consumer: Step, uses: set[Expr]) -> Step | None:
    """The consumer, computing the producer's formula wherever it read the result."""
    rank = producer.out.rank
    shape = coalesced([producer.out, *producer.result.views()], 0, rank)
    formula = producer.result.with_views(lambda view: view.regroup(0, rank, shape))
    replacements = {}
    for use in uses:
        moved = _seen_through(use.payload, formula, shape)
        if moved is None or (consumer.core and not _is_streamed(formula)):
            return None
        replacements[use] = moved
    return consumer.with_formulas(lambda expr: expr.substitute(replacements))


def _seen_through(reader: View, formula: Expr, shape: tuple[int, ...]) -> Expr | None:
    located = reader.locate(shape)
    if located is None:
        return None
    first, steps = located
    return formula.with_views(lambda v: v.restride(reader.shape, steps @ v.strides, int(first @ v.strides)))


def _appended(producer: Step, consumer: Step, use: Expr) -> Step | None:
    """The producer, with the consumer as the end of its formula."""
    order = [int(axis) for axis in np.argsort([-stride for stride in use.payload.strides], kind="stable")]
    if not use.payload.transpose(order).is_whole:
        return None
    views = [consumer.out, *consumer.result.views()]
    moved = {
        view: reshaped for view in views if (reshaped := view.transpose(order).reshape(producer.out.shape))
    }
    if len(moved) < len(set(views)):
        return None
    consumer = consumer.with_views(moved.__getitem__)
    if producer.core and not _is_streamed(consumer.result, consumer.out):
        return None
    return producer._replace(
        out=consumer.out, result=consumer.result.substitute({load(producer.out): producer.result})
    )


def _is_streamed(formula: Expr, *others: View) -> bool:
    """Whether all memory is visited in order along the innermost axis, as suits the inside of a core."""
    loads = list(formula.loads())
    innermost = (
        next(
            (
                stride
                for length, stride in zip(view.shape[::-1], view.strides[::-1], strict=True)
                if length > 1
            ),
            0,
        )
        for view in (*others, *(node.payload for node in loads))
    )
    return not any(node.args for node in loads) and all(stride in (0, 1) for stride in innermost)
