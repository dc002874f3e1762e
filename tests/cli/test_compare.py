"""`nnapy compare` finds a wrong layer, and only that."""

import numpy as np
import pytest

from nnapy.cli.compare.layers import difference
from nnapy.graph import Operand


@pytest.mark.parametrize("against", ["nnapi-reference", "litert"])
def test_the_cpu_agrees(nnapy, against):
    outcome = nnapy("compare", "digits.tflite", "digit.png", "--against", against)
    assert outcome.status == 0
    assert "layers compared are within tolerance" in outcome.out


@pytest.mark.parametrize("against", ["nnapi-reference", "litert"])
def test_only_the_wrong_layers_are_blamed(nnapy_with_drivers, against):
    outcome = nnapy_with_drivers(
        "compare", "digits.tflite", "--device", "wrong", "--against", against, "--json"
    )
    layers = outcome.json["layers"]
    assert outcome.status == 1
    assert [layers[number]["operation"] for number in outcome.json["out_of_tolerance"]] == ["MAX_POOL_2D"] * 2
    assert layers[2]["isolated"]["size"] <= 1 < layers[2]["accumulated"]["size"]
    assert "no <exp> unit" in layers[-1]["note"]


def test_the_first_wrong_layer_is_named(nnapy_with_drivers):
    outcome = nnapy_with_drivers("compare", "digits.tflite", "--device", "wrong")
    assert "First out of tolerance: operation 1 (MAX_POOL_2D)" in outcome.out


@pytest.mark.parametrize("name", ["keras_lstm_mnist_ptq", "micro_wake_word_okay_nabu"])
def test_models_with_state(nnapy, shared, name):
    model = shared / "models" / f"{name}.tflite"
    assert nnapy("compare", model, "--device", "nnapi-reference", "--against", "litert").status == 0


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        ([1.0, 4.5], [1.0, 4.0], (0.125, "relative")),
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, 0.0], (0, "relative")),
        ([np.nan, np.nan], [np.nan, 1.0], (0.5, "differ")),
        ([np.inf], [-np.inf], (1, "differ")),
        ([1, 2], [1, 3], (0.5, "differ")),
        ([1.0], [1.0, 1.0], (1, "differ")),
        ([], [], (0, "relative")),
    ],
)
def test_differences(actual, expected, result):
    expected = np.array(expected)
    assert difference(np.array(actual), expected, Operand.constant(expected)) == result
