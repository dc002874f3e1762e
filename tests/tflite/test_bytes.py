"""Each 8-bit operator gives the bytes of LiteRT's default path. NNAPY_TEST_ROUNDS multiplies the cases."""

import pytest
from cpu.harness import ALL_TARGETS, ROUNDS, assert_same_bytes, run
from support.tflite.bytewise import FORMS, Draw
from support.tflite.oracle import XNNPACK, litert, on_x86

from nnapy.drivers.cpu.processor import Processor
from nnapy.ops.evaluate import evaluate

pytestmark = [on_x86, pytest.mark.parametrize(("name", "dtype"), FORMS)]


def test_the_reference(name, dtype):
    for seed in range(9 * ROUNDS):
        d = Draw(name, dtype, seed)
        assert_same_bytes(evaluate(d.graph(), d.values), litert(d.content, XNNPACK)(*d.values))


def test_every_target(name, dtype):
    for seed, target in enumerate(ALL_TARGETS * ROUNDS, 100 * (dtype == "uint8")):
        d = Draw(name, dtype, seed)
        actual = run(d.graph(), d.values, Processor(target, threads=1 + seed % 2))
        assert_same_bytes(actual, litert(d.content, XNNPACK)(*d.values))
