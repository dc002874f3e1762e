"""Places the temporaries in one arena, where those never alive together share memory."""

import bisect
import heapq
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from nnapy.graph.operand import ceil_div

Key = TypeVar("Key", bound=Hashable)


class LiveRange(NamedTuple):
    nbytes: int
    first: int
    last: int


def aligned(amount: int, alignment: int) -> int:
    return ceil_div(amount, alignment) * alignment


def plan(lifetimes: Mapping[Key, LiveRange], alignment: int) -> tuple[dict[Key, int], int]:
    """Each one's offset, and the arena's size. Taking the lowest gap reuses memory that is still cached."""
    offsets: dict[Key, int] = {}
    occupied: list[tuple[int, int]] = []
    expiries: list[tuple[int, tuple[int, int]]] = []
    size = 0
    for key, life in sorted(lifetimes.items(), key=lambda item: item[1].first):
        while expiries and expiries[0][0] < life.first:
            del occupied[bisect.bisect_left(occupied, heapq.heappop(expiries)[1])]
        needed, start = aligned(life.nbytes, alignment), 0
        for low, high in occupied:
            if low - start >= needed:
                break
            start = high
        offsets[key] = start
        bisect.insort(occupied, (start, start + needed))
        heapq.heappush(expiries, (life.last, (start, start + needed)))
        size = max(size, start + needed)
    return offsets, size
