"""A loaded model travels to other processes, and gives the same results there."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "data_set.py"


@pytest.mark.parametrize("options", [[], ["--ray"]], ids=["process pool", "ray"])
def test_workers_give_the_serial_results(options):
    if options and not importlib.util.find_spec("ray"):
        pytest.skip("needs ray[data]")
    done = subprocess.run([sys.executable, EXAMPLE, *options], capture_output=True, text=True, timeout=300)
    assert "256 of 256 results equal" in done.stdout, done.stderr
