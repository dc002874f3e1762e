"""Runs a model over many samples: decoding overlaps inference, and an interrupt loses no result."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice, takewhile
from typing import TypeVar

Item = TypeVar("Item")
Decoded = TypeVar("Decoded")
Outcome = TypeVar("Outcome")

_MOST_DECODERS = 8
_POLL_SECONDS = 0.05


def overlapped(
    items: Iterable[Item],
    decode: Callable[[Item], Decoded],
    infer: Callable[[Decoded], Outcome],
    interrupted: Callable[[], bool],
) -> Iterator[tuple[Item, Future[Outcome]]]:
    """Each item with its finished outcome, in order. Once `interrupted()`, only those that are ready.

    The calling thread only waits, so that neither a huge image nor a slow model can hold up an interrupt.
    """
    decoder_count = min(len(os.sched_getaffinity(0)), _MOST_DECODERS)
    decoders, runner = ThreadPoolExecutor(decoder_count), ThreadPoolExecutor(1)

    def start(item: Item) -> tuple[Item, Future[Outcome]]:
        decoded = decoders.submit(decode, item)
        return item, runner.submit(lambda: infer(decoded.result()))

    upcoming = map(start, items)
    try:
        in_hand = deque(islice(upcoming, 2 * decoder_count))
        while in_hand and not interrupted():
            _, oldest = in_hand[0]
            if wait([oldest], _POLL_SECONDS).done:
                yield in_hand.popleft()
                in_hand.extend(islice(upcoming, 1))
        # The model may have run ahead of the writing.
        yield from list(takewhile(lambda started: started[1].done(), in_hand))
    finally:
        for pool in (runner, decoders):
            pool.shutdown(wait=False, cancel_futures=True)
