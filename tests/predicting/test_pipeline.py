"""An interrupt loses no result that the model has finished."""

import os
import threading

from nnapy.predicting.pipeline import overlapped


def test_results_that_ran_ahead_of_the_reader_are_kept(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    is_stuck, is_released = threading.Event(), threading.Event()

    def infer(number):
        if number == 3:
            is_stuck.set()
            is_released.wait()
        return -number

    try:
        finished = list(overlapped(range(9), int, infer, interrupted=is_stuck.wait))
    finally:
        is_released.set()
    assert [(number, outcome.result()) for number, outcome in finished] == [(0, 0), (1, -1), (2, -2)]
