"""Measures an engine's start in a process that has done nothing else: this module, run as a program."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapy.cli.bench.engines import ENGINES, Engine, Workload
from nnapy.cli.terminal import describe
from nnapy.graph import Array, OpFailed


class Start(NamedTuple):
    load_seconds: float
    first_run_seconds: float
    # Resident memory after the first run, beyond that after the imports.
    memory_bytes: int


def measure_start(engine: str, job: Workload, values: Sequence[Array], **environment: str) -> Start:
    child = subprocess.run(
        [sys.executable, "-P", "-m", "nnapy.cli.bench.startup"],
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


def _resident_bytes() -> int:
    with open("/proc/self/statm") as statistics:
        return int(statistics.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _measure_here(engine: Engine, job: Workload, values: Sequence[Array]) -> Start:
    module = engine.imported()
    memory, began = _resident_bytes(), time.perf_counter()
    run = engine.load(module, job)
    loaded = time.perf_counter()
    run(values)
    return Start(loaded - began, time.perf_counter() - loaded, _resident_bytes() - memory)


if __name__ == "__main__":
    name, fields, inputs = json.load(sys.stdin)
    try:
        values = [np.ones(shape, dtype) for shape, dtype in inputs]
        print(json.dumps(_measure_here(ENGINES[name], Workload(*fields), values)))
    except Exception as failure:
        sys.exit(describe(failure))
