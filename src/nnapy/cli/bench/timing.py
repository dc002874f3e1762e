"""The measurements of `nnapy bench`."""

import time
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnapy.cli.bench.engines import ENGINES, Inference, Workload
from nnapy.cli.bench.startup import measure_start
from nnapy.cli.terminal import describe
from nnapy.graph import Array

_ROUNDS = 5
# Long enough for the worker threads of the engine before to stop spinning.
_SETTLE_SECONDS = 0.03


def measure(job: Workload, peers: Sequence[str], values: Sequence[Array], seconds: float) -> dict[str, Any]:
    """The figures of each engine, or the error of a peer that cannot run the model."""
    figures: dict[str, dict[str, Any]] = {}
    runners = {}
    for name in ("nnapy", *peers):
        engine = ENGINES[name]
        try:
            # A peer that crashes on this model does so in the other process.
            figures[name] = measure_start(name, job, values)._asdict()
            runners[name] = engine.load(engine.imported(), job)
        except Exception as error:
            if name == "nnapy":
                raise
            figures[name] = {"error": describe(error)}
    uncached = measure_start("nnapy", job, values, NNAPY_CACHE_MB="0")
    figures["nnapy"]["cold_load_seconds"] = uncached.load_seconds
    for name, times in _race(runners, values, seconds).items():
        median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
        figures[name] |= {
            "median_seconds": median,
            "p90_seconds": p90,
            "p99_seconds": p99,
            "runs": len(times),
        }
    for name in runners.keys() - {"nnapy"}:
        figures[name]["speed_up"] = figures[name]["median_seconds"] / figures["nnapy"]["median_seconds"]
    return figures


def _race(
    runners: Mapping[str, Inference], values: Sequence[Array], seconds: float
) -> dict[str, "array[float]"]:
    """The time of every run. The engines take turns, so that a busy spell falls on all of them."""
    times = {name: array("d") for name in runners}
    for _ in range(_ROUNDS):
        for name, run in runners.items():
            time.sleep(_SETTLE_SECONDS)
            run(values)
            now = time.perf_counter()
            end = now + seconds / _ROUNDS
            while now <= end:
                began = time.perf_counter()
                run(values)
                now = time.perf_counter()
                times[name].append(now - began)
    return times
