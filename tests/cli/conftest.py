"""Ways to run the command: in this process, which is quick, or in its own with extra drivers installed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from nnapy.cli import main

HERE = Path(__file__).parent


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def complaint(self):
        """The message of a failure, which must be the only one."""
        assert self.status == 1
        assert "Traceback" not in self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("nnapy: ")]
        return line


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds the example's files."""
    for example in (HERE.parents[1] / "examples").glob("digit*"):
        shutil.copy(example, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def nnapy(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["nnapy", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *capsys.readouterr())

    handler = signal.getsignal(signal.SIGINT)
    yield call
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def start(tmp_path_factory):
    """Starts the command in a process that also has the devices of odd_drivers.py."""
    site = tmp_path_factory.mktemp("site")
    shutil.copy(HERE / "odd_drivers.py", site)
    record = site / "odd_drivers-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: odd-drivers\nVersion: 1\n")
    entries = [f"{name.lower()} = odd_drivers:{name}" for name in ("Wrong", "Stuck", "Missing")]
    (record / "entry_points.txt").write_text("\n".join(["[nnapy.drivers]", *entries]))
    children = []

    def call(*arguments, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        environment = os.environ | {"PYTHONPATH": str(site), "TERM": "xterm"}
        command = [sys.executable, "-m", "nnapy", *map(str, arguments)]
        children.append(subprocess.Popen(command, env=environment, text=True, **streams))
        return children[-1]

    yield call
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def nnapy_with_drivers(start):
    def call(*arguments):
        child = start(*arguments)
        out, err = child.communicate(timeout=600)
        return Outcome(child.returncode, out, err)

    return call
