"""Fixtures for all tests: the shared data, a private code cache, and a ban on fallbacks."""

import logging
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.site import sitecustomize

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"needs the published models and conformance cases in {SHARED}")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNAPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _passing_on_warnings(path):
    """`Popen.__init__`, with an environment in which a Python adds nnapy's warnings to the file at `path`."""
    start = subprocess.Popen.__init__

    def start_watched(self, *arguments, env=None, **options):
        env = dict(os.environ if env is None else env, NNAPY_TEST_WARNINGS=path)
        folders = env.get("PYTHONPATH"), os.environ.get("PYTHONPATH"), Path(sitecustomize.__file__).parent
        env["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))
        start(self, *arguments, env=env, **options)

    return start_watched


@pytest.fixture(autouse=True)
def no_fallbacks(request):
    """A fallback gives right answers from a broken compiler. Each is a warning, so a warning fails a test."""
    with tempfile.NamedTemporaryFile("r") as warnings, pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", _passing_on_warnings(warnings.name))
        recorder = sitecustomize.record_warnings(warnings.name)
        yield
        logging.getLogger("nnapy").removeFilter(recorder)
        if (text := warnings.read()) and not request.node.get_closest_marker("falls_back"):
            pytest.fail(f"nnapy warned, and the test is not marked `falls_back`:\n{text}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything is installed, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("NNAPY_NO_SKIPS"):
        report.outcome = "failed"
    return report
