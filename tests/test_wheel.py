"""The built wheel is pure Python, and runs a model far from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = """
import sys, nnapy, nnapy.cli
assert nnapy.__file__.startswith(sys.argv.pop(1)), nnapy.__file__
nnapy.cli.main()
"""


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", *arguments, "--no-deps", "--no-index"], check=True
    )


def test_installed_wheel_runs_a_model(tmp_path):
    pip("wheel", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    site, examples = tmp_path / "site", ROOT / "examples"
    pip("install", "--target", site, wheel)
    arguments = [
        "run",
        examples / "digits.tflite",
        examples / "digit.png",
        "--labels",
        examples / "digits.txt",
    ]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, site, *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "seven" in done.stdout
    assert "nnapy-cpu" in done.stdout + done.stderr
