"""The measurements of `nnapy bench`."""

import json
import os
import subprocess
import sys
import time
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnapy.cli.engines import ENGINES, Job, Runner, Start
from nnapy.cli.terminal import describe
from nnapy.graph import Array, OpFailed

_ROUNDS = 5
# Long enough for the worker threads of the engine before to stop spinning.
_SETTLE_SECONDS = 0.03


def measure(job: Job, peers: Sequence[str], values: Sequence[Array], seconds: float) -> dict[str, Any]:
    """The figures of each engine, or the error of a peer that cannot run the model."""
    figures: dict[str, dict[str, Any]] = {}
    runners = {}
    for name in ("nnapy", *peers):
        engine = ENGINES[name]
        try:
            # A peer that crashes on this model does so in the other process.
            figures[name] = _start(name, job, values)._asdict()
            runners[name] = engine.load(engine.imported(), job)
        except Exception as error:
            if name == "nnapy":
                raise
            figures[name] = {"error": describe(error)}
    figures["nnapy"]["cold_load_seconds"] = _start("nnapy", job, values, NNAPY_CACHE_MB="0").load_seconds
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


def _start(engine: str, job: Job, values: Sequence[Array], **environment: str) -> Start:
    child = subprocess.run(
        [sys.executable, "-P", "-m", "nnapy.cli.engines"],
        input=json.dumps([engine, job, [(value.shape, value.dtype.str) for value in values]]),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if child.returncode < 0:
        raise OpFailed(f"{engine} was ended by signal {-child.returncode}")
    if child.returncode:
        raise OpFailed(child.stderr.strip().rpartition("\n")[2])
    return Start(*json.loads(child.stdout.splitlines()[-1]))


def _race(
    runners: Mapping[str, Runner], values: Sequence[Array], seconds: float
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
