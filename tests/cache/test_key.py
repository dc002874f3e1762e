"""A key changes with all that could change compiled code, and with nothing else."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from nnapy.cache import graph_key, key
from nnapy.graph import Graph, Op, Operand, Operation, Quantization


class Scale(Op):
    name = "SCALE"
    factor: object = 1.0


class Shift(Scale):
    name = "SHIFT"


WEIGHTS = np.arange(10_000, dtype=np.int8).reshape(100, 100)


def graph(op=None, inputs=(0, 1), **changes):
    activation = Operand(np.dtype("float32"), (1, 100))
    weights = Operand.constant(WEIGHTS, Quantization((0.5,), (0,)))._replace(**changes)
    return Graph((activation, weights, activation), (Operation(op or Scale(), inputs, (2,)),), (0,), (2,))


def test_every_difference_gives_another_key():
    last_changed = WEIGHTS.copy()
    last_changed[-1, -1] += 1
    factors = [
        2.0,
        1,
        True,
        0.0,
        -0.0,
        "1.0",
        (1, 2),
        ((1,), 2),
        None,
        np.float32(1),
        np.ones(1),
        np.zeros(1),
    ]
    factors += [graph(), graph(value=last_changed), functools.partial(max, 1), functools.partial(max, 2)]
    graphs = [
        graph(),
        graph(Shift()),
        *(graph(Scale(factor=factor)) for factor in factors),
        graph(inputs=(1, 0)),
        graph(inputs=(0, 1, None)),
        graph(value=last_changed),
        graph(value=WEIGHTS.T),
        graph(value=None),
        graph(dtype=np.dtype("uint8")),
        graph(shape=(100, None)),
        graph(quantization=None),
        graph(quantization=Quantization((0.25,), (0,))),
        graph(quantization=Quantization((0.5,), (1,))),
        graph(quantization=Quantization((0.5,), (0,), 0)),
        graph(extension_data=b"x"),
        graph()._replace(relaxed=True),
        graph()._replace(outputs=(2, 2)),
    ]
    keys = [graph_key(each) for each in graphs]
    assert keys == [graph_key(each) for each in graphs]
    keys += [graph_key(graph(), *context) for context in (["avx2"], ["neon"], ["avx", "2"])]
    assert len(set(keys)) == len(keys)


def test_names_layout_and_unused_operands_make_no_difference():
    spare = graph()._replace(operands=(*graph().operands, Operand.constant(WEIGHTS)))
    same = [graph(name="other"), graph(value=np.asfortranarray(WEIGHTS)), graph(Scale(factor=1.0)), spare]
    assert {graph_key(each) for each in same} == {graph_key(graph())}
    assert graph_key(graph(Scale(factor=graph(name="inner")))) == graph_key(graph(Scale(factor=graph())))


def test_a_subgraph_that_is_called_many_times_is_hashed_once():
    nested = graph()
    for _ in range(31):
        nested = graph(Scale(factor=(nested, nested)))
    assert graph_key(nested) == graph_key(nested)


def test_a_graph_that_cannot_be_described_never_hits():
    opaque = graph(Scale(factor=lambda: 1))
    assert graph_key(opaque) != graph_key(opaque)


def test_keys_hold_across_processes():
    code = "from test_key import *; key.code_version = bytes; print(graph_key(graph(), 'avx2').hex())"
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=Path(__file__).parent, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(keys) == 1


def test_the_key_changes_with_any_source_file(tmp_path, monkeypatch):
    monkeypatch.setattr(key, "_PACKAGE", str(tmp_path))
    monkeypatch.setattr(key, "code_version", key.code_version.__wrapped__)
    source = tmp_path / "drivers" / "kernel.py"
    source.parent.mkdir()
    source.write_text("a = 1")
    os.utime(source, (1, 1))
    before = graph_key(graph())
    (tmp_path / "__pycache__").mkdir()
    assert graph_key(graph()) == before
    source.write_text("a = 2")
    assert graph_key(graph()) != before
