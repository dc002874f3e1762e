"""A quick share of the mutants, in a process of its own so that its caps and any crash stay there."""

import re
import subprocess
import sys
from pathlib import Path

from support.tflite import fuzz


def test_mutants_run_or_are_refused_clearly():
    result = subprocess.run(
        [sys.executable, "-m", fuzz.__name__, "--count=300"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    ran, _, refused, _ = map(int, re.findall(r"\d+", result.stdout.splitlines()[-1]))
    assert ran > 30
    assert refused > 30
