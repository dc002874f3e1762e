"""A small file cannot make loading take much time or memory, and what is not folded still compiles."""

import tracemalloc

import numpy as np
import pytest
from support.tflite.oracle import assert_matches_litert
from support.tflite.writer import Net, write

from nnapy.compiler.lowering import lower
from nnapy.compiler.support import refusals
from nnapy.ops import folding
from nnapy.ops.evaluate import specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

SEED = np.random.default_rng(0).normal(size=(1, 32, 32, 1)).astype(np.float32)


def tiled(net, times):
    x, side = net.constant(SEED), 32
    for _ in range(times):
        side *= 4
        x = net.op("TILE", [x, net.constant(np.int32([1, 4, 4, 1]))], net.tensor([1, side, side, 1]))
    return x, [1, side, side, 1]


def added_to_an_input(net, x, shape):
    net.outputs = [net.op("ADD", [net.input([1]), x], net.tensor(shape))]
    return write(net)


def negations(tiles, count):
    net = Net()
    x, shape = tiled(net, tiles)
    for _ in range(count):
        x = net.op("NEG", [x], net.tensor(shape))
    return added_to_an_input(net, x, shape)


def pooled(tiles, window):
    net = Net()
    x, shape = tiled(net, tiles)
    options = {"filter_height": window, "filter_width": window, "stride_h": 1, "stride_w": 1}
    return added_to_an_input(net, net.op("AVERAGE_POOL_2D", [x], net.tensor(shape), **options), shape)


def specialised(content):
    """As often as a model is on its way to a driver."""
    return specialize(specialize(specialize(convert(read(content)).graph, [(1,)])))


@pytest.mark.parametrize(("tiles", "count"), [(4, 40), (2, 400)])
def test_memory_is_bounded_in_folding_and_in_lowering(tiles, count):
    content = negations(tiles, count)
    tracemalloc.start()
    try:
        graph = specialised(content)
        lower(graph)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 << 20
    assert not any(refusals(graph))


def test_a_wide_window_is_left_to_the_kernels():
    graph = specialised(pooled(2, 512))
    assert [operation.op.name for operation in graph.operations] == ["AVERAGE_POOL_2D", "ADD"]
    assert any(step.core for step in lower(graph).steps)


@pytest.mark.parametrize("content", [negations(1, 3), pooled(1, 7), pooled(0, 3)], ids=range(3))
def test_what_is_not_folded_gives_the_same_answer(content, monkeypatch):
    monkeypatch.setattr(folding, "BASE_WORK", 0)
    monkeypatch.setattr(folding, "WORK_PER_ELEMENT", 0)
    assert len(specialised(content).operations) > 1
    assert_matches_litert(content, [np.float32([2])])


def test_a_model_earns_the_folding_of_its_own_weights(monkeypatch):
    monkeypatch.setattr(folding, "BASE_WORK", 0)
    net = Net()
    stack = net.op("DEQUANTIZE", [net.constant(np.ones((40, 1000), np.float16))], net.tensor([40, 1000]))
    x = net.input([1])
    for row in range(40):
        bounds = [net.constant(np.int32(values)) for values in ([row, 0], [1, 1000])]
        x = net.op(
            "ADD", [x, net.op("SLICE", [stack, *bounds], net.tensor([1, 1000]))], net.tensor([1, 1000])
        )
    net.outputs = [x]
    assert {operation.op.name for operation in specialised(write(net)).operations} == {"ADD"}
