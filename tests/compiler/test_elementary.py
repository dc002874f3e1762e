"""The expansions against double precision, evaluated by NumPy and so without fused multiply-adds."""

import math

import numpy as np
import pytest

from nnapy.compiler.ir import numeric
from nnapy.compiler.ir.expr import FLOAT32, apply, load
from nnapy.compiler.ir.view import View
from nnapy.compiler.passes import elementary

SMALLEST_NORMAL = 2.0**-126
EDGES = np.float32(
    [0, 1e-45, SMALLEST_NORMAL, 0.5, 1, 2, 2.5, 3, 88.7, 88.8, 104, 2**24 - 1, 3.4e38, np.inf, np.nan]
)
EDGES = np.concatenate([EDGES, -EDGES])
# The greatest error in units of the last place, and an absolute error that is always allowed.
BOUNDS = {
    "exp": (2, 0),
    "log": (4, 0),
    "tanh": (4, 0),
    "logistic": (5, SMALLEST_NORMAL),
    "erf": (4, 0),
    "sin": (4, 1e-7),
    "cos": (4, 1e-7),
}


def expanded(name, *arguments):
    formula = elementary.expand(apply(name, *(load(View.constant(values)) for values in arguments)))
    assert not any(node.op in elementary.EXPANSIONS for node in formula.walk())
    return numeric.evaluate(formula)


def assert_accurate(name, arguments, places, floor=0):
    actual = expanded(name, *arguments)
    with np.errstate(all="ignore"):
        exact = numeric.FUNCTIONS[name](*(values.astype(np.float64) for values in arguments))
        nearest = exact.astype(FLOAT32)
        is_close = np.abs(actual - exact) <= np.maximum(places * np.spacing(np.abs(nearest)), floor)
    is_right = is_close | (actual == nearest) | (np.isnan(actual) & np.isnan(nearest))
    wrong = np.column_stack([*arguments, actual, nearest])[~is_right]
    assert not len(wrong), wrong[:10]


def any_floats(rng, count):
    return np.frombuffer(rng.bytes(4 * count), FLOAT32)


@pytest.mark.parametrize("name", BOUNDS)
def test_accuracy_over_all_of_float32(name):
    rng = np.random.default_rng(0)
    ordinary = [rng.uniform(-size, size, 50_000).astype(FLOAT32) for size in (1.5, 8, 110)]
    assert_accurate(name, [np.concatenate([EDGES, any_floats(rng, 100_000), *ordinary])], *BOUNDS[name])


def test_accuracy_of_powers():
    rng = np.random.default_rng(0)
    assert_accurate("pow", [any_floats(rng, 100_000), rng.uniform(-3, 3, 100_000).astype(FLOAT32)], 2)
    near_one, whole = rng.uniform(-1.2, 1.2, 100_000), rng.integers(-500, 500, 100_000)
    assert_accurate("pow", [near_one.astype(FLOAT32), whole.astype(FLOAT32)], 2)


def test_powers_of_every_pair_of_edges():
    assert_accurate("pow", [grid.ravel() for grid in np.meshgrid(EDGES, EDGES)], 2)


@pytest.mark.parametrize("name", ["sin", "tanh", "erf"])
def test_odd_functions_keep_the_sign_of_zero(name):
    assert np.signbit(expanded(name, np.float32([0, -0.0]))).tolist() == [False, True]


@pytest.mark.parametrize(("name", "low", "high"), [("logistic", 0, 1), ("tanh", -1, 1), ("erf", -1, 1)])
def test_saturating_functions_reach_their_limits_and_never_pass_them(name, low, high):
    values = expanded(name, np.float32([-math.inf, *np.linspace(-100, 100, 100_001), math.inf]))
    assert (values[0], values.min(), values.max(), values[-1]) == (low, low, high, high)
