"""Carries loops through a driver's stages, whatever their steps have become, and spells them out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from nnapy.compiler.ir.steps import Item, Loop, Step
from nnapy.compiler.ir.view import RawBuffer

Work = TypeVar("Work")
# For each port of the loops that are running, the buffer and the element at which it starts in this turn.
Homes = Mapping[RawBuffer, tuple[RawBuffer, int]]


class Repeated(NamedTuple, Generic[Work]):
    loop: Loop
    body: Sequence["Work | Repeated[Work]"]


Nest = Sequence[Work | Repeated[Work]]


def realised(
    steps: Sequence[Item],
    realise: Callable[[Step, Collection[RawBuffer]], Iterable[Work]],
    moving: Collection[RawBuffer] = (),
) -> list[Work | Repeated[Work]]:
    """With each step replaced by what `realise` makes of it, given the buffers that loops move."""
    items: list[Work | Repeated[Work]] = []
    for step in steps:
        if isinstance(step, Loop):
            inner = {*moving, *(port.inner for port in (*step.inputs, *step.outputs))}
            items.append(Repeated(step, realised(step.body, realise, inner)))
        else:
            assert isinstance(step, Step), "this device is offered neither branches nor open sizes"
            items += realise(step, moving)
    return items


def each_once(items: Nest[Work]) -> Iterator[Work]:
    for item in items:
        if isinstance(item, Repeated):
            body: Nest[Work] = item.body
            yield from each_once(body)
        else:
            yield item


def unrolled(items: Nest[Work], homes: Homes) -> Iterator[tuple[Work, Homes]]:
    for item in items:
        if not isinstance(item, Repeated):
            yield item, homes
            continue
        body: Nest[Work] = item.body
        for turn in range(item.loop.length):
            inside = dict(homes)
            for inner, outer in (*item.loop.inputs, *item.loop.outputs):
                home, start = homes.get(outer.buffer, (outer.buffer, 0))
                inside[inner] = home, start + outer.offset + turn * outer.strides[0]
            yield from unrolled(body, inside)
