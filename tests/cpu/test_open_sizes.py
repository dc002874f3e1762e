"""The random cases of the kernels, with some axes left open: one image must serve every length.

In tests/, `python -m cpu.test_open_sizes TARGET 0 100` runs more seeds.
"""

import math
import os
import sys
import traceback

import numpy as np
import pytest
from cpu.chains import chain, tangle
from cpu.families import FAMILIES
from cpu.harness import ALL_TARGETS, Unmet, described, drawn, random_processor, run, run_image
from cpu.sketch import FORMS

from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.graph import BadData
from nnapy.graph.size import NotOpen
from nnapy.ops.evaluate import specialize
from nnapy.testing.comparison import check_outputs

ROUNDS = int(os.environ.get("NNAPY_TEST_ROUNDS", "1"))
DRAWS = {**FAMILIES, "chain": (chain, FORMS), "tangle": (tangle, FORMS)}
# Around each size of a vector and of a tile.
LENGTHS = (
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    11,
    12,
    13,
    15,
    16,
    17,
    23,
    24,
    25,
    31,
    32,
    33,
    47,
    63,
    64,
    65,
    129,
    300,
)
MOST_ELEMENTS = 60_000


def opened(s):
    """The graph, with the axes of some of its inputs' lengths open, and those lengths."""
    graph = s.graph()
    first = graph.parameters[0].dims if graph.inputs else ()
    lengths = {length for length in first if s.chance(0.6)} or set(first[:1])
    operands = [x if x.value is not None else x._replace(shape=None) for x in s.builder.operands]
    for index in graph.inputs:
        shape = tuple(None if length in lengths else length for length in s.dims(index))
        operands[index] = operands[index]._replace(shape=shape)
    return specialize(
        s.builder.build(graph.inputs, graph.outputs)._replace(operands=tuple(operands))
    ), lengths


def resized(s, value, changes):
    """Of the same numbers, so that indexes and quantizations stay sensible."""
    return s.rng.choice(value.ravel(), [changes.get(length, length) for length in value.shape])


def check_open(name, target, seed, sizes=4):
    """How many sizes the image served, of those that the rules accept."""
    draw, forms = DRAWS[name]
    s = drawn(draw, forms, target, 1000 + seed)
    (graph, lengths), processor = opened(s), random_processor(s, target, s.pick(1, 1, 2, 3))
    served = accepted = 0
    with described(s, f"{processor}, open {[x.shape for x in graph.parameters]}"):
        try:
            image = compile_image(graph, processor)
        except NotOpen:
            return np.array([0, 1])
        for turn in range(sizes):
            changes = {n: s.pick(n, s.pick(*LENGTHS), s.pick(*LENGTHS)) for n in lengths} if turn else {}
            if any(math.prod(changes.get(n, n) for n in x.shape) > MOST_ELEMENTS for x in s.arguments()):
                continue
            inputs = [resized(s, value, changes) for value in s.arguments()]
            with described(changes, "with the lengths"):
                try:
                    exact = specialize(graph, [value.shape for value in inputs])
                except BadData:
                    with pytest.raises(Unmet):
                        run_image(image, graph, inputs, target)
                    continue
                accepted += 1
                try:
                    outputs = run_image(image, graph, inputs, target)
                except Unmet:
                    continue
                check_outputs(
                    exact, inputs, outputs, lambda variant, inputs=inputs: run(variant, inputs, processor)
                )
                served += 1
    return np.array([served, accepted])


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", DRAWS)
def test_one_image_serves_other_lengths(name, target):
    served, accepted = sum(check_open(name, target, seed) for seed in range(ROUNDS * 2))
    assert served >= accepted / 2


if __name__ == "__main__":
    for name in sys.argv[4:] or DRAWS:
        counts = np.zeros(2, int)
        for seed in range(*map(int, sys.argv[2:4])):
            try:
                counts += check_open(name, sys.argv[1], seed)
            except (Exception, pytest.fail.Exception):
                print(f"FAILED {name} {seed}: {traceback.format_exc(limit=-4)}")
        print(f"{name}: served {counts[0]} of {counts[1]}")
