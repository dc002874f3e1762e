"""Each family of kernels against the reference, on every target. NNAPY_TEST_ROUNDS multiplies the cases."""

import pytest
from cpu.chains import chain, tangle
from cpu.families import FAMILIES
from cpu.harness import ALL_TARGETS, ROUNDS, check_family, check_network

WITH_FLOATS = [name for name in FAMILIES if name not in ("integers", "convert")]
pytestmark = pytest.mark.parametrize("target", ALL_TARGETS)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_with_the_reference_in_every_form(name, target):
    for seed in range(ROUNDS * max(len(FAMILIES[name][1]), 4)):
        check_family(name, target, seed)


@pytest.mark.parametrize("name", WITH_FLOATS)
def test_nan_and_infinity_spread_as_in_the_reference(name, target):
    for seed in range(ROUNDS * 2):
        check_family(name, target, seed, extremes=True)


@pytest.mark.parametrize("draw", [chain, tangle])
def test_a_network_gives_the_same_bytes_on_any_number_of_threads(draw, target):
    for seed in range(ROUNDS * 6):
        check_network(draw, target, seed)
