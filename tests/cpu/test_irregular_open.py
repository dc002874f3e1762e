"""One image of an irregular operation serves every length, whether an input or a boolean mask decides it."""

import itertools
import re

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, Unmet, random_processor, run_image
from cpu.irregular import DRAWS
from cpu.test_irregular import ROUNDS, compare, drawn

from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import runnable_targets
from nnapy.graph import BadData, GraphBuilder, Operand
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.ops.indexing import Gather
from nnapy.ops.searching import Where
from nnapy.ops.shaping import Reshape

POSITIONS = Operand(np.dtype("int64"), None)
MOST_ELEMENTS = 100_000
# Attributes fix the lengths of these, but for the batch.
BATCH_ONLY = ("transposed_3d",)
# And the last axis of this input.
FIXED_DEPTH = {"SCATTER_ND": 0, "TFLite_Detection_PostProcess": 1}


def opened(op, inputs, likes, length, is_masked):
    """With every axis of that length open. If masked, each input is first cut down by a mask of its own."""
    builder, given, sources = GraphBuilder(), [], []
    for x in inputs:
        if length not in x.dims or (op.name == "CONV_3D_TRANSPOSE" and sources):
            sources.append(builder.add(x))
            continue
        source = builder.add(x._replace(shape=tuple(None if n == length else n for n in x.dims), value=None))
        given.append(source)
        if is_masked:
            given.append(builder.add(Operand(np.dtype(bool), (None,))))
            places = builder.apply(Where(), given[-1:], POSITIONS)
            places = builder.apply(Reshape(shape=(-1,)), [places], POSITIONS)
            for axis in np.flatnonzero(np.array(x.dims) == length).tolist():
                source = builder.apply(
                    Gather(axis=axis), [source, places], Operand(x.dtype, None, x.quantization)
                )
        sources.append(source)
    results = [builder.add(Operand(like.dtype, None, like.quantization)) for like in likes]
    builder.emit(op, sources, results)
    return specialize(builder.build(given, results))


def resampled(s, op, inputs, length, new, is_masked):
    """Of the same slices, so that boxes and most indexes stay sound."""
    picks, mask = np.sort(s.rng.integers(length, size=new + is_masked)), s.rng.permutation(new + 1) > 0
    for x in inputs[: 1 if op.name == "CONV_3D_TRANSPOSE" else None]:
        if length in x.dims:
            yield np.ascontiguousarray(x.data[np.ix_(*(picks if n == length else range(n) for n in x.dims))])
            yield from [mask] * is_masked


def check_open(name, target, seed):
    """How many lengths were served."""
    s, op, inputs, likes = drawn(name, target, 1000 + seed)
    dims = [n for x in inputs for n in x.dims[: 1 if name in BATCH_ONLY else None] if n]
    dims = [n for n in dims if op.name not in FIXED_DEPTH or n != inputs[FIXED_DEPTH[op.name]].dims[-1]]
    if not dims:
        return 0
    length, is_masked, served = s.pick(dims[0], s.pick(*dims)), seed % 2 == 1, 0
    graph = opened(op, inputs, likes, length, is_masked)
    image = compile_image(graph, random_processor(s, target, s.pick(1, 2, 5)))
    repeats = max(x.dims.count(length) for x in inputs)
    for new in (length, *[0] * is_masked, 1, s.between(2, 70), s.pick(300, 4100)):
        if max(x.size for x in inputs) * (new / length) ** repeats > MOST_ELEMENTS and new > length:
            continue
        given = list(resampled(s, op, inputs, length, new, is_masked))
        note = f"seed {seed}: {op!r} of {', '.join(map(str, inputs))}, with {length} as {new}"
        try:
            expected = evaluate(graph, given)
        except BadData as error:
            if target in runnable_targets():
                with pytest.raises((Unmet, BadData)) as raised:
                    run_image(image, graph, given, target)
                assert raised.type is Unmet or raised.match(re.escape(str(error))), note
            continue
        try:
            compare(run_image(image, graph, given, target), expected, name, op, likes, note)
        except Unmet:
            pytest.fail(f"not served: {note}")
        served += 1
    return served


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", DRAWS)
def test_one_image_serves_other_lengths(name, target):
    # Targets take turns at masks, which odd seeds have.
    counts = (check_open(name, target, ALL_TARGETS.index(target) + seed) for seed in range(20 * ROUNDS))
    assert len(list(itertools.islice(filter(None, counts), ROUNDS))) == ROUNDS
