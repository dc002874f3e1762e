"""Runs every Python and shell example of the README and the docs, in a copy of what they need."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# These reach outside the copy: they install software, or build and test the checkout.
SETS_UP = re.compile(r"^\s*(make|git clone|sudo|apt(-get)?|\S*\.ci/run|.*\bpip install)\b", re.MULTILINE)


def examples():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            language, code = block[2], textwrap.dedent(block[3])
            if language == "python" or not SETS_UP.search(code):
                line = text.count("\n", 0, block.start()) + 1
                marks = [pytest.mark.falls_back] if "os.kill(driver.pid" in code else []
                yield pytest.param(language, code, id=f"{page.name}:{line}", marks=marks)


@pytest.mark.parametrize(("language", "code"), list(examples()))
def test_example(language, code, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "example").write_text(code)
    command = [sys.executable] if language == "python" else ["bash", "-e", "-o", "pipefail"]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        # An example may clear the cache, which other tests are using.
        "NNAPY_CACHE_DIR": str(tmp_path / "cache"),
    }
    done = subprocess.run(
        [*command, "example"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
