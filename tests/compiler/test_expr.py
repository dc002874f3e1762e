"""Equal formulas are one object, which is what substitution goes by."""

import dataclasses
import itertools
import sys
import threading
import typing

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT32,
    Expr,
    Opcode,
    Viewing,
    accumulator,
    const,
    coordinate,
    load,
    lookup,
    quantize,
)
from nnapy.compiler.ir.numeric import FUNCTIONS
from nnapy.compiler.ir.view import View
from nnapy.graph.size import Unknown, size_of


def test_constants_are_told_apart_by_type_and_sign_and_nan_is_itself():
    assert const(0.0, FLOAT32) is not const(-0.0, FLOAT32)
    assert const(1, FLOAT32) is not const(1, INT32)
    assert const(float("nan"), FLOAT32) is const(float("nan"), FLOAT32)
    assert accumulator(FLOAT32) * 2 + 1 is accumulator(FLOAT32) * 2 + 1


def identities_kept(value, cut):
    """Builds a constant, stopping at call number `cut` for another thread to build the same."""
    calls, built, finished, kept = itertools.count(), threading.Event(), threading.Event(), []

    def other():
        theirs = const(value, FLOAT32)
        built.set()
        finished.wait()
        kept.append(theirs is const(value, FLOAT32))

    def stop(*_):
        if next(calls) == cut:
            thread.start()
            built.wait()

    thread = threading.Thread(target=other)
    sys.setprofile(stop)
    mine = const(value, FLOAT32)
    sys.setprofile(None)
    finished.set()
    if built.is_set():
        thread.join()
    return [*kept, mine is const(value, FLOAT32)]


def test_a_formula_keeps_its_identity_wherever_another_thread_cuts_in():
    outcomes = [identities_kept(1234.5 + cut, cut) for cut in range(100)]
    assert all(map(all, outcomes))
    assert (len(outcomes[0]), len(outcomes[-1])) == (2, 1), "the cuts must cover every call"


def test_every_opcode_can_be_evaluated():
    special = {"const", "length", "load", "position", "lookup", "quantize", "accumulator", "fail", "bitcast"}
    assert set(typing.get_args(Opcode)) == special | set(FUNCTIONS)


def test_a_node_is_told_apart_by_each_of_its_own_fields():
    x = const(1, np.float32)
    view, other = (View.new(np.float32, [4]) for _ in range(2))
    changes = {
        x: {"value": 2.0},
        const(size_of(Unknown(0, 0, 1)), np.int64): {"size": size_of(Unknown(1, 0, 1))},
        load(view): {"view": other},
        coordinate((4, 4), 0): {"view": coordinate((4, 4), 1).view},
        lookup(np.zeros(256, np.uint8), const(1, np.uint8)): {"entries": other.buffer},
        quantize(x, np.dtype(np.int8), -128, 127): {"bounds": (0, 127), "zero": 5},
    }
    kinds = {kind for base in (Expr, Viewing) for kind in base.__subclasses__()} - {Viewing}
    assert set(map(type, changes)) == kinds
    for node, fields in changes.items():
        assert fields.keys() == vars(node).keys() - {"op", "dtype", "args"}
        assert all(dataclasses.replace(node, **{k: v}).detail() != node.detail() for k, v in fields.items())
