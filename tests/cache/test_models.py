"""Whatever state the cache is in, a model gives the same answer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).resolve().parents[2] / "examples" / "digits.tflite"
PROGRAM = """
import sys, numpy, nnapy
net = nnapy.load(sys.argv[1], devices=["nnapy-cpu"])
print(net(numpy.arange(-128, 128, 4, numpy.int8).reshape(1, 8, 8, 1)).tolist(), "llvmlite" in sys.modules)
"""


def start(folder, prelude=""):
    environment = os.environ | {"NNAPY_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", prelude + PROGRAM, MODEL]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(child):
    """The answer, and whether any code was generated for it."""
    answer, _, compiled = child.communicate(timeout=600)[0].strip().rpartition(" ")
    assert child.returncode == 0
    return answer, compiled == "True"


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    return finish(start(tmp_path_factory.mktemp("clean")))[0]


def test_eight_processes_fill_one_cache_and_a_ninth_generates_no_code(tmp_path, answer):
    children = [start(tmp_path) for _ in range(8)]
    assert {finish(child)[0] for child in children} == {answer}
    assert finish(start(tmp_path)) == (answer, False)


def corrupt(folder):
    for entry in folder.iterdir():
        content = entry.read_bytes()
        entry.unlink()
        entry.write_bytes(content[:4096] + b"\xcc" * (len(content) - 4096))


@pytest.mark.parametrize(
    "spoil", [corrupt, lambda folder: folder.chmod(0o777)], ids=["corrupt", "open to all"]
)
@pytest.mark.falls_back
def test_what_cannot_be_trusted_is_compiled_again(tmp_path, answer, spoil):
    finish(start(tmp_path))
    spoil(tmp_path)
    assert finish(start(tmp_path)) == (answer, True)


@pytest.mark.parametrize(
    "elsewhere",
    [
        "from nnapy.cache import key; key.code_version = lambda: b'older'",
        "import os; os.environ['NNAPY_TARGET'] = 'portable'",
    ],
    ids=["version", "processor"],
)
def test_an_entry_made_elsewhere_is_not_used(tmp_path, answer, elsewhere):
    finish(start(tmp_path, elsewhere))
    assert list(tmp_path.iterdir())
    assert finish(start(tmp_path)) == (answer, True)


@pytest.mark.falls_back
def test_no_room_to_write(tmp_path, answer):
    assert (
        finish(start(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"))[0]
        == answer
    )
    assert not list(tmp_path.iterdir())
