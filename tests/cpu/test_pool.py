"""The thread pool, and what a process holds. The pool is one per process, so each scenario gets its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cpu.scenarios import ON_ANY_MACHINE, ON_TWO_CORES

from nnapy.drivers.cpu.processor import usable_cores


@pytest.mark.parametrize("scenario", ON_ANY_MACHINE + ON_TWO_CORES)
def test_in_a_fresh_process(scenario):
    if scenario in ON_TWO_CORES and usable_cores() < 2:
        pytest.skip("needs two cores")
    done = subprocess.run(
        [sys.executable, "-m", "cpu.scenarios", scenario.__name__],
        cwd=Path(__file__).parents[1],
        # NumPy's own threads would be counted with ours.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
