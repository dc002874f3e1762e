import importlib.metadata
import os
import subprocess
import sys
import textwrap

import pytest

from nnapy.runtime import discovery

VENDOR = """
from nnapy import UnavailableDevice
from nnapy.drivers.reference import ReferenceDriver
from nnapy.hal import Performance, probed_if

probes = []

class Npu(ReferenceDriver):
    name, performance = "npu", Performance(1e-9, 1e-9)

class Rasteriser(ReferenceDriver):
    name, performance, automatic = "rasteriser", Performance(0, 0), False

def several():
    return [Npu(), Rasteriser()]

@probed_if(lambda: False)
def absent():
    probes.append(1)
    raise UnavailableDevice("no card is fitted")

def quits():
    raise SystemExit(3)
"""
ENTRY_POINTS = """
[console_scripts]
other = vendor:Npu

[nnapy.drivers]
# A comment = here
several = vendor : several [extra]
absent=vendor:absent
missing = no_such_module:Driver
quits = vendor:quits
wrong = builtins:object

[later.group]
later = vendor:Npu
"""


@pytest.fixture
def run(tmp_path):
    """Runs Python with a vendor's package installed."""
    (tmp_path / "vendor.py").write_text(VENDOR)
    (tmp_path / "vendor-1.dist-info").mkdir()
    (tmp_path / "vendor-1.dist-info" / "entry_points.txt").write_text(ENTRY_POINTS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    return lambda code: subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], env=environment, check=True
    )


def test_the_scan_agrees_with_the_standard_library():
    expected = {entry.name: entry.value for entry in importlib.metadata.entry_points(group=discovery.GROUP)}
    assert discovery.entry_points() == expected


def test_drivers_that_fail_to_load_give_a_reason_and_break_nothing(run):
    run("""
        import nnapy, vendor
        from nnapy.runtime.discovery import default_devices, entry_points
        assert not {"other", "later"} & entry_points().keys()
        defaults = {driver.name for driver in default_devices()}
        assert "npu" in defaults and "rasteriser" not in defaults and not vendor.probes
        assert nnapy.device("rasteriser") in nnapy.devices()
        reasons = nnapy.unavailable_drivers()
        assert reasons["absent"] == "no card is fitted" and vendor.probes == [1]
        assert "no_such_module" in reasons["missing"] and "SystemExit" in reasons["quits"]
        assert "not a Driver" in reasons["wrong"]
    """)


def test_naming_a_device_loads_nothing_else(run):
    run("""
        import sys, nnapy
        assert "numpy" not in sys.modules
        import numpy as np
        from nnapy.graph import Graph, Operand
        before = set(sys.modules)
        graph = Graph((Operand(np.dtype("f4"), ()),), (), (0,), (0,))
        assert nnapy.Compilation(graph, "nnapi-reference").run([np.float32(2)]) == [2]
        slow = {"vendor", "importlib.metadata", "logging", "asyncio", "queue", "nnapy.ops.registry"}
        assert not slow & (sys.modules.keys() - before)
    """)


def test_every_public_name_exists():
    import nnapy

    assert all(getattr(nnapy, name) for name in nnapy.__all__) and "Compilation" in dir(nnapy)
    assert not hasattr(nnapy, "nothing")


def test_the_library_finds_drivers_that_are_in_no_folder_of_the_path(monkeypatch):
    expected = discovery.entry_points.__wrapped__()
    monkeypatch.setattr(discovery, "_metadata_files", list)
    assert discovery.entry_points.__wrapped__() == expected
