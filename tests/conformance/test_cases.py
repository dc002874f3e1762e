"""Android's cases: all of them synchronously on both devices, and a seeded sample in every mode."""

import random
from collections import Counter

import pytest
from cpu.harness import ROUNDS

import nnapy
from nnapy.testing.conformance import MODES, build_model, case_files, load_cases, run_case

DEVICES = ("nnapi-reference", "nnapy-cpu")
# The files are dealt into this many tests, for pytest-xdist to spread.
SHARDS = 32
CASES = 7854
SAMPLED_SHARE = 0.01
# These repeat another case with an ADD before each input, and compiling them all takes minutes.
REPEATED, REPEATED_SHARE = "_all_inputs_as_internal", 0.2


def shard(shared, number):
    files = case_files(shared / "conformance")[number::SHARDS]
    return [case for path in files for case in load_cases(path)]


def assert_passed(outcomes, device):
    tolerated = ("passed",) if device == "nnapi-reference" else ("passed", "skipped")
    wrong = [f"{name}: {reason}" for name, (status, reason) in outcomes.items() if status not in tolerated]
    assert outcomes
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("number", range(SHARDS))
@pytest.mark.parametrize("device", DEVICES)
def test_synchronous(shared, device, number):
    driver, rng = nnapy.device(device), random.Random(number)
    share = 1 if device == "nnapi-reference" else ROUNDS * REPEATED_SHARE
    cases = [case for case in shard(shared, number) if REPEATED not in case.name or rng.random() < share]
    assert_passed({case.name: run_case(case, driver, caching=False) for case in cases}, device)


@pytest.mark.parametrize("name", MODES)
@pytest.mark.parametrize("device", DEVICES)
def test_a_sample_with_caching(shared, device, name):
    driver, mode, rng = nnapy.device(device), MODES[name], random.Random(name)
    cases = [case for case in load_cases(shared / "conformance") if mode.applies(case)]
    sample = rng.sample(cases, round(SAMPLED_SHARE * CASES))
    assert_passed({case.name: run_case(case, driver, mode) for case in sample}, device)


def test_the_cpu_device_claims_most_cases(shared):
    """`test_synchronous` shows that it passes what it claims."""
    driver, counts = nnapy.device("nnapy-cpu"), Counter()
    for case in load_cases(shared / "conformance"):
        counts[not case.expect_failure and not any(nnapy.refusals(build_model(case), [driver]))] += 1
    assert counts.total() == CASES
    assert counts[True] >= 0.989 * CASES
