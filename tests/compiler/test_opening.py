"""What opening makes of a graph whose inputs have unknown dimensions."""

import numpy as np
import pytest
from compiler.small import steps, text, weights
from cpu.harness import run
from cpu.looping import F, I, graph_of

import nnapy
from nnapy.compiler.ir.steps import Loop
from nnapy.compiler.lowering import lower
from nnapy.drivers.cpu.processor import host
from nnapy.ops.arithmetic import Mul
from nnapy.ops.conversion import Cast
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.ops.linear import FullyConnected
from nnapy.ops.segments import UnsortedSegmentProd
from nnapy.ops.shaping import Reshape, ShapeOf

IMAGES = [None, None, 100, 2]
APART = {
    "convolution": lambda m, x: m.relu(m.conv_2d(x, weights(4, 3, 3, 2), weights(4), padding="same")),
    "dense": lambda m, x: m.fully_connected(m.mean(x, axes=[1]), weights(3, 200), weights(3)),
    "joined": lambda m, x: m.concatenation(x, m.softmax(x, axis=1), axis=2),
}
MIXING = {
    "softmax": lambda m, x: m.softmax(x, axis=0),
    "centred": lambda m, x: m.sub(x, m.mean(x, axes=[0], keep_dims=True)),
    "reversed": lambda m, x: m.reverse(x, axes=[0]),
    "backwards": lambda m, x: m.strided_slice(
        x, begin=[0] * 4, end=[0] * 4, strides=[-1, 1, 1, 1], begin_mask=15, end_mask=15
    ),
    "transposed": lambda m, x: m.transpose(x, permutation=[1, 0, 2, 3]),
    "doubled": lambda m, x: m.concatenation(x, x, axis=0),
}


def test_lengths_that_must_agree_are_one_unknown_and_the_gate_checks_them():
    m = nnapy.Model()
    printed = steps(m, m.add(m.input([None, 3]), m.input([None, 3])))
    assert printed.endswith(
        text("""
        n2 = n0
        out0[n0×3]: float32 = in0[n0×3] + in1[n0×3]
    """)
    )
    assert {"check n1 − n0 >= 0", "check -1×n1 + n0 >= 0"} < set(printed.splitlines())


@pytest.mark.parametrize("name", APART | MIXING)
def test_a_batch_of_images_runs_one_by_one_unless_they_are_mixed(name):
    m = nnapy.Model()
    m.output((APART | MIXING)[name](m, m.input(IMAGES)))
    graph = specialize(m.finish().graph)
    assert any(isinstance(item, Loop) for item in lower(graph).steps) == (name in APART)
    x = np.random.default_rng(0).normal(size=(3, 5, 100, 2)).astype(np.float32)
    np.testing.assert_allclose(run(graph, [x], host(2))[0], evaluate(graph, [x])[0], atol=1e-4, strict=True)


def merged_by_segments(b, x):
    shape = b(UnsortedSegmentProd(count=2), b(ShapeOf(), x, dtype=I), np.int32([0, 1, 1]))
    return [b(FullyConnected(), b.deferred(Reshape, ["shape"], x, shape), np.ones((2, 12), F), None)]


def halved_by_way_of_floats(b, x):
    scaled = b(Mul(), b(Cast(), b(ShapeOf(), x, dtype=I), dtype=F), np.float32([2, 1, 0.5]))
    return [b.deferred(Reshape, ["shape"], x, b(Cast(), scaled, dtype=I))]


@pytest.mark.parametrize("build", [merged_by_segments, halved_by_way_of_floats])
def test_arithmetic_on_a_shape_leaves_it_open(build):
    graph = specialize(graph_of(build, (F, (None, 3, 4))))
    for length in 1, 7:
        x = np.arange(length * 12, dtype=F).reshape(length, 3, 4)
        np.testing.assert_array_equal(run(graph, [x], host())[0], evaluate(graph, [x])[0], strict=True)


def test_the_open_axes_of_an_omitted_input_are_no_unknowns():
    def dense(b, bias, x):
        return [b(FullyConnected(), x, np.ones((2, 3), F), bias)]

    compilation = nnapy.Compilation(graph_of(dense, (F, (None,)), (F, (None, 3))), ["nnapy-cpu"])
    assert compilation.run([None, np.ones((5, 3), F)])[0].tolist() == [[3, 3]] * 5
