"""Keeps one object for each key, for as long as something else holds it."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")
_FIRST_SWEEP = 4096


class Interned(threading.local, Generic[Item]):
    """Each thread has its own: two that filled one entry at once would each hold a different object.

    Dead entries are swept out, where a `WeakValueDictionary` would have a callback remove each. Python
    discards what a callback raises, and so would lose a Ctrl-C that arrived during one.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, weakref.ref[Item]] = {}
        self._sweep_at = _FIRST_SWEEP

    def __call__(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """A key outlives its item, so it should hold the `id` of anything large that the item holds."""
        entry = self._entries.get(key)
        if entry is not None and (known := entry()) is not None:
            return known
        if len(self._entries) >= self._sweep_at:
            self._entries = {key: entry for key, entry in self._entries.items() if entry() is not None}
            self._sweep_at = max(2 * len(self._entries), _FIRST_SWEEP)
        item = make()
        self._entries[key] = weakref.ref(item)
        return item
