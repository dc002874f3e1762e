"""The random cases of the kernels, with some axes left open: one image must serve every length.

In tests/, `python -m cpu.test_open_sizes TARGET 0 100` runs more seeds.
"""

import math
import sys
import traceback

import pytest
from cpu.chains import chain, tangle
from cpu.families import FAMILIES
from cpu.harness import ALL_TARGETS, ROUNDS, Unmet, described, drawn, random_processor, run, run_image
from cpu.simulated import SIMULATED
from cpu.sketch import FORMS

from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import runnable_targets
from nnapy.graph import BadData
from nnapy.graph.size import NotOpen
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.testing.comparison import check_outputs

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


def is_served(image, graph, inputs, processor):
    """None if the rules refuse the inputs, as the image then must too."""
    try:
        exact = specialize(graph, [value.shape for value in inputs])
        evaluate(exact, inputs)
    except BadData:
        with pytest.raises((Unmet, BadData)):
            run_image(image, graph, inputs, processor.target)
        return None
    try:
        outputs = run_image(image, graph, inputs, processor.target)
    except Unmet:
        return False
    check_outputs(exact, inputs, outputs, lambda variant: run(variant, inputs, processor))
    return True


def outcomes(s, graph, changes, processor):
    """For each way to change the lengths. An empty axis is fixed, in code whose other axes stay open."""
    images = {}
    for change in changes:
        if any(math.prod(change.get(n, n) for n in x.shape) > MOST_ELEMENTS for x in s.arguments()):
            continue
        inputs = [resized(s, value, change) for value in s.arguments()]
        pairs = zip(inputs, graph.parameters, strict=True)
        patterns = tuple(tuple(n and own for n, own in zip(x.shape, y.shape, strict=True)) for x, y in pairs)
        with described(s, f"{processor}, open {patterns}, lengths {change}"):
            try:
                fitted = specialize(graph, patterns)
                images[patterns] = images.get(patterns) or compile_image(fitted, processor)
            except (BadData, NotOpen):
                yield None if 0 in change.values() else False
                continue
            yield is_served(images[patterns], fitted, inputs, processor)


def check_open(name, target, seed):
    draw, forms = DRAWS[name]
    s = drawn(draw, forms, target, 1000 + seed)
    (graph, lengths), processor = opened(s), random_processor(s, target, s.pick(1, 1, 2, 3))
    others = [{n: s.pick(n, s.pick(*LENGTHS), s.pick(*LENGTHS)) for n in sorted(lengths)} for _ in range(3)]
    empty = [{s.pick(*sorted(lengths)): 0}] if lengths and s.chance(0.3) else []
    return list(outcomes(s, graph, [{}, *others, *empty], processor))


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_one_image_serves_other_lengths(target):
    found = [each for name in DRAWS for seed in range(ROUNDS) for each in check_open(name, target, seed)]
    assert found.count(True) > max(3 * found.count(False), len(DRAWS))


@pytest.mark.parametrize("name", ["depthwise", "conv"])
def test_masks_and_dot_products_on_any_processor(name):
    target = [*SIMULATED, *runnable_targets()][0]
    assert any(each for seed in range(4) for each in check_open(name, target, seed))


if __name__ == "__main__":
    for name in sys.argv[4:] or DRAWS:
        found = []
        for seed in range(*map(int, sys.argv[2:4])):
            try:
                found += check_open(name, sys.argv[1], seed)
            except (Exception, pytest.fail.Exception):
                print(f"FAILED {name} {seed}: {traceback.format_exc(limit=-4)}")
        print(f"{name}: served {found.count(True)}, turned down {found.count(False)}")
