"""The constants of compiled code. They lie in packs, apart from it, so that other code can use them too.

A pack is named by its content, and is an entry of the cache. The entry of some code lists the packs that it
reads, and holds only the few constants that were not worth one.
"""

import marshal
import weakref
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nnapy.cache.disk import HEADER_BYTES, DiskCache
from nnapy.graph import Array
from nnapy.hal.memory import CACHE_LINE

Item = TypeVar("Item")


class InUse(Generic[Item]):
    """Items by key, while something else holds them. The callback of a weak mapping could lose a Ctrl-C."""

    def __init__(self) -> None:
        self._items: dict[Hashable, weakref.ref[Item]] = {}

    def get(self, key: Hashable) -> Item | None:
        reference = self._items.get(key)
        return reference() if reference else None

    def add(self, key: Hashable, item: Item) -> Item:
        for known, reference in self._items.copy().items():
            if reference() is None:
                self._items.pop(known, None)
        self._items[key] = weakref.ref(item)
        return item

    def all(self) -> list[Item]:
        return [item for reference in self._items.copy().values() if (item := reference()) is not None]


class WeightPack:
    """`content` is bytes, from the start of a cache line. One that belongs to a single image has no key."""

    def __init__(self, content: Array, key: bytes = b"") -> None:
        self.content, self.key = content, key


packs_in_use = InUse[WeightPack]()


class Weights(NamedTuple):
    """Where the constants of one image are. The last pack is its own."""

    packs: list[WeightPack]
    # For each constant: the number of its pack, and where in that it starts and stops.
    places: list[tuple[int, int, int]]
    digests: list[bytes]

    def addresses(self) -> list[int]:
        bases = [pack.content.ctypes.data for pack in self.packs]
        return [bases[number] + start for number, start, _ in self.places]

    def constants(self) -> list[Array]:
        return [self.packs[number].content[start:stop] for number, start, stop in self.places]


def loaded_pack(cache: DiskCache, key: bytes) -> WeightPack | None:
    """A process maps each pack once."""
    if pack := packs_in_use.get(key):
        cache.touch(key)
        return pack
    stored = cache.load(key)
    return None if stored is None else packs_in_use.add(key, WeightPack(np.frombuffer(stored, np.uint8), key))


def store_image(cache: DiskCache, key: bytes, fields: tuple[Any, ...], weights: Weights) -> None:
    """`fields` are plain data."""
    *shared, own = weights.packs
    # One that is in use may have been evicted, or come from another folder.
    if all(cache.touch(pack.key) or cache.store(pack.key, [pack.content]) for pack in shared):
        head = marshal.dumps((fields, [pack.key for pack in shared], weights.places, weights.digests))
        start = 8 + len(head) + -(8 + len(head)) % CACHE_LINE
        parts = start.to_bytes(8, "little"), head.ljust(start - 8, b"\0"), own.content
        cache.store(key, parts, beside=sum(HEADER_BYTES + len(pack.content) for pack in shared))


def loaded_image(cache: DiskCache, key: bytes) -> tuple[tuple[Any, ...], Weights] | None:
    """The fields and the weights, unless any part of them is missing."""
    if (stored := cache.load(key)) is None:
        return None
    start = int.from_bytes(stored[:8], "little")
    fields, keys, places, digests = marshal.loads(stored[8:start])
    packs = [pack for key in keys if (pack := loaded_pack(cache, key))]
    own = WeightPack(np.frombuffer(stored[start:], np.uint8))
    return (fields, Weights([*packs, own], places, digests)) if len(packs) == len(keys) else None
