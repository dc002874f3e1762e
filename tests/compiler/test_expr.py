"""Equal formulas are one object, which is what substitution goes by."""

import itertools
import sys
import threading
import typing

from nnapy.compiler.ir.expr import FLOAT32, INT32, Opcode, accumulator, const
from nnapy.compiler.ir.numeric import FUNCTIONS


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
