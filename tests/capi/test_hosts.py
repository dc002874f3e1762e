"""The library in processes of its own: C programs, and Pythons that are fit or not."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from nnapy import BadData, OpFailed
from nnapy.capi import build, source

HERE = Path(__file__).parent
WORKS, FAILS = "0 1000008\n" * 2, "5 0\n" * 2
IN_PYTHON = """
import ctypes, sys
library, model = ctypes.{loader}(sys.argv[1]), ctypes.c_void_p()
create, free = library.ANeuralNetworksModel_create, library.ANeuralNetworksModel_free
"""


def run(*command, **variables):
    """Runs it with no environment but the tests' own cache."""
    variables["NNAPY_CACHE_DIR"] = os.environ["NNAPY_CACHE_DIR"]
    assignments = [f"{name}={value}" for name, value in variables.items()]
    done = subprocess.run(["env", "-i", *assignments, *command], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def in_python(prefix, code, loader="CDLL"):
    script = IN_PYTHON.format(loader=loader) + code
    return run(sys.executable, "-c", script, prefix / "lib" / build.SONAME)


@pytest.fixture(scope="module")
def host(link):
    return link(HERE / "host.c")


@pytest.fixture(scope="module")
def loader(link):
    return link(HERE / "loader.c", "-ldl", flags=["--cflags"])


def test_four_threads_run_in_every_way(host):
    done = run(host, "threads")
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_a_child_can_compute_whatever_other_threads_were_doing(host):
    assert run(host, "forks").stdout == "done\n"


def test_calls_from_exit_handlers_are_harmless(host):
    (line,) = run(host, "exits").stderr.splitlines()
    assert "shutting down" in line


def test_the_host_keeps_its_signals_and_locale_and_its_python_settings_are_ignored(host):
    assert run(host, "settings", LANG="C.UTF-8", PYTHONHOME="/nowhere").stdout == "done\n"


def test_the_example(link):
    assert run(link(HERE.parents[1] / "examples" / "add.c")).stdout == "11 22 0 44\n"


def test_the_headers_are_cpp_too(prefix):
    for header in (prefix / "include" / "android").iterdir():
        subprocess.run(
            ["cc", "-x", "c++", "-fsyntax-only", "-Wall", "-pedantic", "-Werror", header], check=True
        )


def test_it_can_be_opened_privately_and_closed(prefix, loader):
    assert run(loader, prefix / "lib" / build.SONAME).stdout == WORKS


def test_loading_it_first_serves_a_later_dlopen_by_name(prefix):
    code = "print(ctypes.CDLL('libneuralnetworks.so').ANeuralNetworks_getRuntimeFeatureLevel())"
    assert in_python(prefix, code).stdout == "1000008\n"


def test_another_version_of_python_is_refused(prefix, link):
    posing = link(
        HERE / "loader.c", "-ldl", "-rdynamic", '-DPOSE_AS_PYTHON="3.9.1 (main)"', flags=["--cflags"]
    )
    done = run(posing, prefix / "lib" / build.SONAME)
    assert done.stdout == FAILS
    assert "this process has Python 3.9.1:" in done.stderr


def test_an_environment_without_nnapy_or_without_python_fails_every_call(loader, tmp_path, monkeypatch):
    venv.create(tmp_path / "empty", symlinks=True)
    python = tmp_path / "empty" / "bin" / "python"
    monkeypatch.setattr(sys, "executable", str(python))
    library = build.build(tmp_path)
    done = run(loader, library)
    assert done.stdout == FAILS
    assert done.stderr.count("ModuleNotFoundError") == 4
    python.unlink()
    done = run(loader, library)
    assert done.stdout == FAILS
    assert f"cannot start Python: {python}" in done.stderr


def test_a_library_of_another_nnapy_asks_to_be_rebuilt(loader, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "fingerprint", lambda: 1)
    done = run(loader, build.build(tmp_path))
    assert done.stdout == FAILS
    assert "run `nnapy capi build` again" in done.stderr


def test_it_starts_after_a_capsule_was_examined(prefix):
    """PyTorch does that, and in Python 3.11 it jams the lock of cffi's own start-up."""
    code = "import datetime; datetime.datetime_CAPI.__class__; print(create(ctypes.byref(model)))"
    assert in_python(prefix, code).stdout == "0\n"


@pytest.mark.parametrize("started", [False, True])
def test_calls_during_and_after_pythons_shutdown_are_harmless(prefix, started):
    code = f"""
if {started}:
    create(ctypes.byref(model))
class Late:
    def __del__(self, create=create, free=free, model=model, place=ctypes.byref(ctypes.c_void_p())):
        free(model)
        print(create(place))
late = Late()
ctypes.CDLL(None).__cxa_atexit(free, ctypes.c_void_p(16), None)
"""
    assert in_python(prefix, code).stdout == "14\n"


def test_a_native_thread_outlives_pythons_shutdown(prefix, link):
    worker = link(HERE / "worker.c", "-shared", "-fPIC")
    code = f"""
import atexit
atexit.register(lambda: print(create(ctypes.byref(model))))
create(ctypes.byref(model))
ctypes.CDLL({str(worker)!r}).start_worker()
"""
    assert in_python(prefix, code).stdout == "0\nthe worker returned 14\n"


def test_a_destructor_leaves_the_hosts_exception_alone(prefix):
    code = """
create(ctypes.byref(model))
new_capsule = ctypes.pythonapi.PyCapsule_New
new_capsule.restype = ctypes.py_object
try:
    [new_capsule(model, None, free), 1 / 0]
except ZeroDivisionError:
    print("kept")
"""
    assert in_python(prefix, code, loader="PyDLL").stdout == "kept\n"


def test_ctrl_c_reaches_a_python_host(prefix):
    code = """
import os, signal, threading, time
event = ctypes.c_void_p()
library.ANeuralNetworksEvent_createFromSyncFenceFd(os.eventfd(0), ctypes.byref(event))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    library.ANeuralNetworksEvent_wait(event)
    time.sleep(5)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert in_python(prefix, code).stdout == "interrupted\n"


@pytest.mark.parametrize(("compiler", "message"), [("no-such-cc", "apt install gcc"), ("false", "status 1")])
def test_a_failed_build_says_why_and_keeps_the_old_library(tmp_path, monkeypatch, compiler, message):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / build.SONAME).write_text("old")
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(OpFailed, match=message):
        build.build(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old"]


def test_a_prefix_that_the_linker_would_misread_is_refused(tmp_path):
    with pytest.raises(BadData, match="cannot contain ':'"):
        build.build(tmp_path / "a:b")
