"""The conformance cases and random graphs, as pytest tests for any device.

class TestMyDriver(DriverSuite):
    device = "my-npu"
    cases = "path/to/conformance"
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

import pytest

from nnapy import runtime
from nnapy.hal import Driver
from nnapy.testing.comparison import compare_with_reference
from nnapy.testing.conformance import MODES, Declined, case_files, load_cases, run_case
from nnapy.testing.random.graphs import random_graph


class DriverSuite:
    """A test is skipped if the device declines all of it."""

    # A driver, or the name of an installed one.
    device: Driver | str
    # A folder of Android's cases, or one file of them.
    cases: str | os.PathLike[str] | None = None
    modes: Collection[str] = tuple(MODES)
    seeds: Iterable[int] = range(100)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "seed" in metafunc.fixturenames:
            metafunc.parametrize("seed", list(self.seeds))
        if "case_file" in metafunc.fixturenames:
            files = [] if self.cases is None else case_files(Path(self.cases))
            metafunc.parametrize(
                "case_file", files, ids=[f"{path.parent.name}/{path.name}" for path in files]
            )
            metafunc.parametrize("mode", list(self.modes))

    @pytest.fixture
    def driver(self) -> Driver:
        return runtime.device(self.device) if isinstance(self.device, str) else self.device

    def test_conformance(self, driver: Driver, case_file: Path, mode: str) -> None:
        cases = filter(MODES[mode].applies, load_cases(case_file))
        outcomes = [(case.name, run_case(case, driver, MODES[mode])) for case in cases]
        if failures := [f"{name}: {reason}" for name, (status, reason) in outcomes if status == "failed"]:
            pytest.fail("\n".join(failures), pytrace=False)
        if all(outcome.status == "skipped" for _, outcome in outcomes):
            pytest.skip("the device declines these cases, or the mode applies to none")

    def test_random_graph(self, driver: Driver, seed: int) -> None:
        _, model, inputs = random_graph(seed)
        try:
            compare_with_reference(model.graph, inputs, driver)
        except Declined:
            pytest.skip("the device declines every operation")
