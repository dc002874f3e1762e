"""The example driver, installed with pip, as its users meet it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "examples" / "matrix-driver"
DEVICE = "example-matrix"
MOBILENET = """
import collections, json, sys
import numpy as np, nnapy
from PIL import Image

image = np.asarray(Image.open(sys.argv[2]).resize((224, 224)))[None]
split, reference = nnapy.load(sys.argv[1]), nnapy.load(sys.argv[1], devices="nnapi-reference")
scores, expected = (net(image).astype(int) for net in (split, reference))
plan = split.compilation().plan
print(json.dumps({
    "error": int(abs(scores - expected).max()),
    "same_class": bool(scores.argmax() == expected.argmax()),
    "fallbacks": plan.fallbacks,
    "placed": collections.Counter(f"{each.device} {each.name}" for each in plan.placements),
}))
"""
SUITE = """
from nnapy.testing.suite import DriverSuite

class TestMatrix(DriverSuite):
    device, cases, seeds = {device!r}, {cases!r}, range(25)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the driver installed, and gives what it prints."""
    site = tmp_path_factory.mktemp("site")

    def run(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": str(site)} | variables
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target", site, PACKAGE)
    return run


def test_it_is_short():
    assert len((PACKAGE / "matrix_driver.py").read_text().splitlines()) < 150


def test_it_is_listed(python):
    assert re.search(rf"{DEVICE} +accelerator +4 +1.0", python("-m", "nnapy", "devices"))


@pytest.mark.parametrize("match", ["conv", "fully_connected"])
def test_it_passes_the_cases_that_it_claims(python, shared, match):
    printed = python(
        "-m", "nnapy", "conformance", shared / "conformance", "--device", DEVICE, "--match", match
    )
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed, \d+ skipped\n", printed)


def test_it_passes_the_suite(python, shared, tmp_path):
    cases = shared / "conformance" / "V1_0" / "conv_quant8.jsonl.xz"
    (tmp_path / "test_matrix.py").write_text(SUITE.format(device=DEVICE, cases=str(cases)))
    printed = python("-m", "pytest", "-v", tmp_path)
    assert len(re.findall(r"test_conformance\S+ PASSED", printed)) == 7
    assert re.search(r"test_random_graph\S+ PASSED", printed)


@pytest.mark.parametrize("isolated", ["", DEVICE])
def test_it_runs_its_share_of_mobilenet(python, shared, isolated):
    files = [shared / "models" / name for name in ("mobilenet_v2_1.0_224_quant.tflite", "cat_720p.jpg")]
    found = json.loads(python("-c", MOBILENET, *files, NNAPY_ISOLATE=isolated))
    placed = found["placed"]
    assert found["error"] <= 13 and found["same_class"] and not found["fallbacks"]
    assert placed.pop(f"{DEVICE} CONV_2D") >= (1 if isolated else 30)
    assert {where.split()[0] for where in placed} == {"nnapy-cpu"}
