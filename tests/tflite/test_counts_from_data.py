"""Operators whose count or shape is data: one compilation serves every value, with LiteRT's results."""

import numpy as np
import pytest
from support.tflite.oracle import assert_agree, litert, ours
from support.tflite.writer import Net, write

from nnapy.drivers.cpu.codegen import assemble

RNG = np.random.default_rng(0)
COUNTS = (3, 1, 17, 300, 64, 2)


def reals(*shape):
    return RNG.random(shape, np.float32)


def below(count, *shape):
    return RNG.integers(count, size=shape, dtype=np.int32)


# For a count: the inputs, and the types of the outputs.
CASES = {
    "TOPK_V2": lambda n: ([reals(3, 300), np.int32(n)], ["float32", "int32"]),
    "UNSORTED_SEGMENT_MAX": lambda n: ([reals(40, 5), below(n, 40) - 1, np.int32(n)], ["float32"]),
    "SEGMENT_SUM": lambda n: ([reals(300, 5), np.arange(300, dtype=np.int32) * n // 300], ["float32"]),
    "SCATTER_ND": lambda n: ([below(n, 40, 1), reals(40, 5), np.int32([n, 5])], ["float32"]),
    "SPARSE_TO_DENSE": lambda n: (
        [below(n, 1, 2), np.int32([n, n + 1]), reals(1), np.float32(7)],
        ["float32"],
    ),
    "WHERE": lambda n: ([RNG.permutation(300).reshape(100, 3) < n], ["int64"]),
    "UNIQUE": lambda n: ([below(n, 500)], ["int32", "int32"]),
}


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The graphs that code is generated for."""
    graphs, generate = [], assemble.generate
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        assemble, "generate", lambda graph, *rest: graphs.append(graph) or generate(graph, *rest)
    )
    return graphs


def check(net, calls, compiled):
    content = write(net)
    run = ours(content)
    for inputs in calls:
        assert_agree(run(*inputs), litert(content)(*inputs))
    assert [len(graph.operations) >= len(net.operators) for graph in compiled] == [True]


@pytest.mark.parametrize("name", CASES)
def test_a_count_that_changes_from_run_to_run(name, compiled):
    net, (inputs, types) = Net(), CASES[name](1)
    net.outputs = net.op(
        name, [net.input(x.shape, x.dtype) for x in inputs], [net.tensor(dtype=t) for t in types]
    )
    check(net, [CASES[name](count)[0] for count in COUNTS], compiled)


def test_suppression_of_the_boxes_that_a_mask_leaves(compiled):
    net = Net()
    boxes, scores, mask = net.input([300, 4]), net.input([300]), net.input([300], "bool")
    places = net.op("WHERE", [mask], net.tensor(dtype="int64"))
    chosen = [net.op("GATHER_ND", [each, places], net.tensor()) for each in (boxes, scores)]
    ones = net.op("CAST", [mask], net.tensor(dtype="int32"))
    count = net.op("SUM", [ones, net.constant(np.int32(0))], net.tensor(dtype="int32"))
    limit = net.op("ADD", [count, net.constant(np.int32(1))], net.tensor(dtype="int32"))
    thresholds = [net.constant(np.float32(each)) for each in (0.3, 0.1)]
    net.outputs = net.op(
        "NON_MAX_SUPPRESSION_V4", [*chosen, limit, *thresholds], [net.tensor(dtype="int32") for _ in range(2)]
    )
    check(net, [[reals(300, 4), reals(300), RNG.permutation(300) < n] for n in (*COUNTS, 0)], compiled)
