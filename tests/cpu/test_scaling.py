"""Ten times the graph costs about ten times as much to compile. Work is counted in lines, not in seconds."""

import sys

import pytest
from cpu.families import weighted
from cpu.sketch import Sketch

from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.ops import activation, arithmetic, convolution, joining, linear, shaping


def layers(s, count):
    x = s.tensor((1, 8))
    for _ in range(count):
        x = weighted(s, linear.FullyConnected(activation="relu6"), x, (8, 8), run_time=0)


def formula(s, count):
    x = s.tensor((64,))
    for _ in range(count // 2):
        x = s.apply(activation.Relu1(), s.apply(arithmetic.Add(), x, s.tensor((1,), is_input=False)))


def diamonds(s, count):
    x = s.tensor((64,))
    for _ in range(count // 2):
        x = s.apply(arithmetic.Maximum(), x, s.apply(arithmetic.Neg(), x))


def branches(s, count):
    x = s.tensor((4, 8))
    parts = [s.apply(arithmetic.Mul(), x, s.tensor((8,), is_input=False)) for _ in range(count)]
    s.apply(joining.Concatenation(axis=0), *parts)


def outputs(s, count):
    s.outputs += [s.apply(arithmetic.Abs(), s.tensor((8,))) for _ in range(count)]


def views(s, count):
    x = s.tensor((4, 6))
    for _ in range(count // 2):
        x = s.apply(shaping.Reshape(shape=(4, 6)), s.apply(shaping.Transpose(), x))


def compiled(build, *args):
    """The image, and how many lines of Python ran to make it."""
    s, lines = Sketch(0, "float32"), 0
    build(s, *args)
    graph, previous = s.graph(), sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        return compile_image(graph, Processor(runnable_targets()[0], threads=2)), lines
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("build", [layers, formula, diamonds, branches, outputs, views])
def test_compilation_is_proportional_to_the_number_of_operations(build):
    compiled(build, 2)  # The first also makes the runner.
    (_, small), (_, large) = (compiled(build, count) for count in (120, 1200))
    assert large < 15 * small


def test_the_arena_does_not_grow_with_the_depth():
    (shallow, _), (deep, _) = (compiled(layers, count) for count in (6, 60))
    assert deep.arena_bytes <= 2 * shallow.arena_bytes


@pytest.mark.parametrize(
    "larger", [(10, 32, 32), (1, 320, 32), (1, 32, 320)], ids=["batch", "height", "width"]
)
def test_a_larger_input_needs_memory_in_proportion_and_no_more_code(larger):
    def separable(s, size):
        x = weighted(s, convolution.Conv2D(padding="same"), s.tensor((*size, 3)), (32, 3, 3, 3), run_time=0)
        x = weighted(s, convolution.DepthwiseConv2D(padding="same"), x, (1, 3, 3, 32), axis=3, run_time=0)
        weighted(s, convolution.Conv2D(), x, (16, 1, 1, 32), run_time=0)

    (small, _), (large, _) = (compiled(separable, size) for size in ((1, 32, 32), larger))
    assert large.arena_bytes <= 12 * small.arena_bytes
    assert len(large.code) <= 3 * len(small.code)
