"""The irregular operations against the reference, between guard pages."""

import zlib
from itertools import zip_longest

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, ROUNDS, random_processor, run
from cpu.irregular import DRAWS
from cpu.sketch import TOLERANCES, Sketch

from nnapy.graph import BadData, GraphBuilder, Operand
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.runtime import Compilation

# These round differently from the reference. All others must give its very numbers, unless they requantize.
ROUNDED = {
    "suppression", "detection", "limited_suppression", "proposal", "box_transform", "region", "keypoint",
    "fourier", "COMPLEX_ABS", "ATAN2", "transposed_3d",
}  # fmt: skip


def graph_with_inputs(op, inputs, likes, constant=None, shapes=()):
    builder = GraphBuilder()
    sources = [builder.add(x if at == constant else x._replace(value=None)) for at, x in enumerate(inputs)]
    results = [
        builder.add(Operand(like.dtype, shape, like.quantization))
        for like, shape in zip_longest(likes, shapes)
    ]
    builder.emit(op, sources, results)
    return specialize(builder.build([index for at, index in enumerate(sources) if at != constant], results))


def drawn(name, target, seed):
    s = Sketch([zlib.crc32(f"{name} {target}".encode()), seed], "float32")
    return s, *DRAWS[name](s)


def check(name, target, seed, execute=None):
    s, op, inputs, likes = drawn(name, target, seed)
    constant = s.between(0, 2 * len(inputs)) if len(inputs) > 1 else None
    graph = graph_with_inputs(op, inputs, likes, constant)
    given = [x.data for at, x in enumerate(inputs) if at != constant]
    expected = evaluate(graph, given)
    if s.chance(0.5):
        # Even a length that data decides may be declared.
        graph = graph_with_inputs(op, inputs, likes, constant, [value.shape for value in expected])
    actual = (
        execute(graph, given) if execute else run(graph, given, random_processor(s, target, s.pick(1, 2, 5)))
    )
    note = f"seed {seed}: {op!r} of {', '.join(map(str, inputs))}"
    compare(actual, expected, name, op, likes, note)


def compare(actual, expected, name, op, likes, note):
    for value, truth, like in zip(actual, expected, likes, strict=True):
        assert (value.dtype, value.shape) == (truth.dtype, truth.shape), note
        is_rounded = bool(ROUNDED & {name, op.name})
        if like.quantization:
            np.testing.assert_allclose(value.astype(int), truth.astype(int), 0, int(is_rounded), err_msg=note)
        elif truth.dtype.kind in "fc" and is_rounded:
            tolerance = TOLERANCES.get(truth.dtype.name, TOLERANCES["float32"])
            floor = 0 if op.name in ROUNDED else tolerance
            np.testing.assert_allclose(value, truth, tolerance, floor + 1e-44, err_msg=note)
        else:
            np.testing.assert_array_equal(value, truth, err_msg=note)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", DRAWS)
def test_an_operation_agrees_with_the_reference(name, target):
    for seed in range(ROUNDS * 2):
        check(name, target, seed)


# For each kind of case, an input to spoil, and the values to put in it.
SPOILS = [
    ("scatter", 0, (-1, 2**31 - 1)),
    ("segment", 1, (20, 2**31 - 1)),
    ("sparse_to_dense", 1, (-1, 2**31 - 1)),
    ("region", 1, (4000, np.nan, -1)),
    ("region", 2, (-1, 2)),
    ("keypoint", 1, (4000, np.nan)),
    ("box_transform", 0, (4000, np.nan)),
    ("box_transform", 2, (-1, 3)),
    ("limited_suppression", 1, (4000, np.nan)),
    ("reversal", 1, (-1, 2**31 - 1)),
]


def check_complaints(name, place, values, device):
    compared = 0
    for seed in range(100):
        s = Sketch([place, seed], "float32")
        op, inputs, likes = DRAWS[name](s)
        x = inputs[place]
        if not x.size or x.quantization:
            continue
        x.data.flat[s.rng.integers(x.size, size=3)] = s.pick(*values)
        graph, given = graph_with_inputs(op, inputs, likes), [x.data for x in inputs]
        try:
            evaluate(graph, given)
        except BadData as error:
            with pytest.raises(BadData) as raised:
                Compilation(graph, [device]).run(given)
            assert str(error) in str(raised.value)
            if (compared := compared + 1) == 3 * ROUNDS:
                return
    assert compared


@pytest.mark.parametrize(("name", "place", "values"), SPOILS)
def test_a_bad_value_gets_the_error_of_the_reference(name, place, values):
    check_complaints(name, place, values, "nnapy-cpu")
