"""Signed zeros, NaN and infinity survive the device's own compiler."""

import pytest
from compiler.test_special_values import (  # noqa: F401
    test_a_formula_beside_each_special_constant,
    test_a_quantized_number_has_no_negative_zero,
    test_a_sum_of_negative_zeros_is_positive,
)
from cpu.families import FAMILIES, FLOATS
from cpu.harness import drawn

from nnapy.runtime import Compilation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def compute(gpu):
    return lambda graph, inputs: Compilation(graph, [gpu]).run(inputs)


@pytest.mark.parametrize("name", [name for name, (_, forms) in FAMILIES.items() if "float32" in forms])
def test_nan_and_infinity_spread_as_in_the_reference(compute, name):
    s = drawn(FAMILIES[name][0], FLOATS, "vulkan", seed=0, extremes=True)
    s.check(compute(s.graph(), s.arguments()))
