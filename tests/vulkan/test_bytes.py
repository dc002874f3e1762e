"""8-bit operators give the very bytes of the reference, which tests/tflite/test_bytes.py holds to LiteRT."""

import pytest
from cpu.harness import ROUNDS, assert_same_bytes
from support.tflite.bytewise import FORMS, Draw

import nnapy
from nnapy.ops.evaluate import evaluate


@pytest.mark.parametrize(("name", "dtype"), FORMS)
def test_an_operator(name, dtype, variant):
    for seed in range(2 * ROUNDS):
        d = Draw(name, dtype, seed)
        graph, driver = d.graph(), variant(int64=False)
        assert_same_bytes(nnapy.Compilation(graph, [driver]).run(d.values), evaluate(graph, d.values))
