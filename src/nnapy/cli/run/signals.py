"""Lets a command finish its files before Ctrl-C or SIGTERM ends it."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def signals_deferred() -> Iterator[Callable[[], bool]]:
    """Gives a test for Ctrl-C or SIGTERM. The signal ends the process only when the block is left."""
    caught: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
