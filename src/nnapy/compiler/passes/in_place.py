"""Lets a loop's body write its new state over the old, so that what does not change is not moved.

    next[:i] = state[:i];  next[i] = x;  next[i + 1:] = state[i + 1:];  state = next     →     state[i] = x

This makes a loop that fills a list, or appends to one, linear in its length.
"""

import itertools

from nnapy.compiler.ir.expr import Load
from nnapy.compiler.ir.steps import Branch, Item, Step
from nnapy.compiler.ir.view import RawBuffer, View


def in_place(items: list[Item]) -> list[Item]:
    """`items` end by handing over each new state. Any earlier handover starts an inner loop."""
    last = itertools.takewhile(lambda item: not isinstance(item, Branch), reversed(items))
    for step in [item for item in last if isinstance(item, Step) and item.out.buffer.shares]:
        if source := _copied(step):
            items = _without_handover(items, step, source.buffer, step.out.buffer.home) or items
    return items


def _copied(item: Item) -> View | None:
    is_copy = isinstance(item, Step) and item.core is None and isinstance(item.result, Load)
    return item.result.view if is_copy and not item.result.args else None  # type: ignore[union-attr]


def _without_handover(
    items: list[Item], handover: Step, following: RawBuffer, state: RawBuffer
) -> list[Item] | None:
    def stays(item: Item) -> bool:
        source = _copied(item)
        return (
            isinstance(item, Step)
            and source == item.out._replace(buffer=state)
            and following in item.writes()
        )

    kept = [item for item in items if item is not handover and not stays(item)]
    first_write = next((place for place, item in enumerate(kept) if following in item.writes()), len(kept))
    # Not even the step that writes may read the old state: kernels compute some elements twice.
    if any(view.buffer is state for item in kept[first_write:] for view in item.reads()):
        return None
    following.shares = state
    return kept
