"""The cache gives back exactly what was stored, or nothing, whatever happens to its folder."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from nnapy.cache import DiskCache, disk
from nnapy.graph import BadData

KEY, OTHER = b"\1" * 32, b"\2" * 32
HEADER = 4096


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path / "cache")


def path_of(cache, key=KEY):
    return cache.folder / f"{key.hex()}.nnapy"


def start(cache, code):
    prelude = "import os, sys; from nnapy.cache import DiskCache; cache = DiskCache(sys.argv[1])\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, cache.folder])


def test_parts_come_back_joined_aligned_and_read_only(cache):
    weights = np.arange(12, dtype=np.float32).reshape(3, 4).T
    assert cache.load(KEY) is None
    assert cache.store(KEY, [b"code", memoryview(b"x"), np.zeros((0, 3)), weights])
    payload = cache.load(KEY)
    assert payload == b"codex" + weights.tobytes()
    assert payload.readonly
    assert np.frombuffer(payload, np.uint8).ctypes.data % 4096 == 0


def test_a_loaded_entry_outlives_its_replacement_and_removal(cache):
    cache.store(KEY, [b"old" * 9999])
    payload = cache.load(KEY)
    cache.store(KEY, [b"new"])
    assert cache.load(KEY) == b"new"
    cache.clear()
    assert cache.load(KEY) is None
    assert payload == b"old" * 9999


def test_any_corruption_is_a_miss_that_a_store_mends(cache):
    rng = random.Random(0)
    content = rng.randbytes(9000)
    cache.store(KEY, [content])
    good = path_of(cache).read_bytes()
    damaged = [good[:length] for length in (0, 10, HEADER, len(good) - 1)] + [good + b"\0"]
    for at in [*range(64), *rng.sample(range(len(good)), 100)]:
        damaged.append(good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :])
    for bad in damaged:
        path_of(cache).unlink()
        path_of(cache).write_bytes(bad)
        assert cache.load(KEY) is None
    cache.store(KEY, [content])
    assert cache.load(KEY) == content


def test_an_entry_of_another_key_is_not_loaded_under_this_name(cache):
    cache.store(OTHER, [b"code for another processor"])
    path_of(cache, OTHER).rename(path_of(cache))
    assert cache.load(KEY) is None


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../elsewhere")])
def test_only_a_plain_file_is_an_entry(cache, plant):
    cache.store(KEY, [b"code"])
    path_of(cache).rename(cache.folder.parent / "elsewhere")
    plant(path_of(cache))
    assert cache.load(KEY) is None


def test_what_it_makes_is_private_whatever_the_umask(cache):
    umask = os.umask(0)
    try:
        cache.store(KEY, [b"code"])
    finally:
        os.umask(umask)
    assert cache.folder.stat().st_mode & 0o777 == 0o700
    assert path_of(cache).stat().st_mode & 0o777 == 0o400


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770, 0o702])
@pytest.mark.falls_back
def test_a_folder_that_others_can_write_is_not_used(cache, mode):
    cache.store(KEY, [b"planted"])
    cache.folder.chmod(mode)
    assert cache.load(KEY) is None
    assert not cache.store(OTHER, [b"code"])
    assert "other users can write" in cache.problem()


def test_an_entry_that_others_can_write_is_not_loaded(cache):
    cache.store(KEY, [b"planted"])
    path_of(cache).chmod(0o666)
    assert cache.load(KEY) is None


@pytest.mark.falls_back
def test_the_folder_of_another_user_is_not_used(cache, monkeypatch):
    cache.store(KEY, [b"planted"])
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.load(KEY) is None
    assert not cache.store(OTHER, [b"code"])
    assert "another user" in cache.problem()


def test_a_folder_that_others_can_only_read_works(cache):
    cache.folder.mkdir()
    cache.folder.chmod(0o755)
    assert cache.store(KEY, [b"code"])
    assert cache.load(KEY) == b"code"
    assert cache.problem() is None


def test_a_read_only_folder_serves_and_stores_nothing(cache):
    # Permissions do not bind root, so as root the child works as an ordinary user.
    child = start(
        cache,
        """
import logging
logging.disable()
cache.folder.mkdir(0o700)
os.chdir(cache.folder)
if os.geteuid() == 0:
    os.chown(".", 65534, 65534)
    os.setuid(65534)
cache = DiskCache(".")
assert cache.store(b"a", [b"code"])
os.chmod(".", 0o500)
assert not cache.store(b"b", [b"more"])
try:
    open("61.nnapy", "r+b")
    sys.exit("an entry can be written in place")
except PermissionError:
    pass
assert cache.load(b"a") == b"code" and "read-only" in cache.problem()
""",
    )
    assert child.wait() == 0


@pytest.mark.falls_back
def test_a_file_in_place_of_the_folder_costs_nothing(cache):
    cache.folder.write_text("mine")
    assert not cache.store(KEY, [b"code"])
    assert cache.load(KEY) is None
    assert cache.folder.read_text() == "mine"


FILLS_UP = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"


@pytest.mark.falls_back
def test_a_write_that_runs_out_of_room_leaves_the_old_entry_and_no_litter(cache):
    cache.store(KEY, [b"old"])
    assert start(cache, FILLS_UP + f"assert not cache.store({KEY}, [bytes(10**6)])").wait() == 0
    assert cache.load(KEY) == b"old"
    assert list(cache.folder.iterdir()) == [path_of(cache)]


def test_a_process_killed_in_mid_write_leaves_nothing_that_loads_or_lasts(cache):
    die_when_full = "import signal; signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), 9))\n"
    child = start(cache, FILLS_UP + die_when_full + f"cache.store({KEY}, [bytes(10**6)])")
    assert child.wait() == -signal.SIGKILL
    (litter,) = cache.folder.iterdir()
    assert cache.load(KEY) is None
    cache.store(KEY, [b"code"])
    assert litter.exists(), "it could still be another process's work in hand"
    os.utime(litter, (0, time.time() - 3600))
    cache.store(KEY, [b"code"])
    assert list(cache.folder.iterdir()) == [path_of(cache)]


def test_eight_processes_fill_and_evict_one_cache_at_once(cache):
    code = """
import time
cache.max_bytes = 600_000
cache.folder.with_name(f"ready{os.getpid()}").touch()
while len(list(cache.folder.parent.glob("ready*"))) < 8:
    time.sleep(0.01)
for turn in range(150):
    key = bytes([(turn * 7 + os.getpid()) % 10])
    assert cache.load(key) in (None, key * 100_000)
    cache.store(key, [key * 50_000] * 2)
"""
    children = [start(cache, code) for _ in range(8)]
    assert [child.wait() for child in children] == [0] * 8
    assert 0 < sum(entry.size for entry in cache.entries()) <= 600_000
    assert all(entry.name.endswith(".nnapy") for entry in cache.entries())


@pytest.mark.falls_back
def test_the_entry_used_least_recently_goes_first(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=3 * (HEADER + 1))
    for age, key in enumerate([b"a", b"b", b"c"]):
        cache.store(key, [key])
        os.utime(path_of(cache, key), (age, age))
    cache.load(b"a")
    cache.store(b"d", [b"d"])
    assert not cache.store(b"e", [bytes(cache.max_bytes)])
    assert [key for key in (b"a", b"b", b"c", b"d", b"e") if cache.load(key)] == [b"a", b"c", b"d"]


def test_the_number_of_entries_is_bounded(cache, monkeypatch):
    monkeypatch.setattr(disk, "MOST_ENTRIES", 5)
    for number in range(9):
        cache.store(bytes([number]), [b"code"])
    assert len(cache.entries()) == 5


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    (tmp_path / "notes.nnapy").write_bytes(bytes(10**5))
    cache = DiskCache(tmp_path, max_bytes=10**4)
    assert cache.store(KEY, [b"code"])
    cache.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.nnapy"]


def test_no_descriptor_is_left_open(cache):
    before = len(os.listdir("/proc/self/fd"))
    loaded = []
    for _ in range(20):
        cache.store(KEY, [b"code"])
        loaded.append(cache.load(KEY))
        assert loaded[-1] == b"code"
        assert cache.load(OTHER) is None
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda cache: cache.folder.write_text(""), "exists"),
        (lambda cache: cache.folder.mkdir() or cache.folder.chmod(0o777), "other users can write"),
        (lambda cache: setattr(cache, "max_bytes", 100), "larger than NNAPY_CACHE_MB"),
    ],
)
def test_one_warning_says_why_nothing_is_stored(cache, caplog, spoil, reason):
    spoil(cache)
    assert not cache.store(KEY, [b"code"]) and not cache.store(OTHER, [b"more"])
    (message,) = caplog.messages
    assert reason in message and str(cache.folder) in message


@pytest.mark.falls_back
@pytest.mark.parametrize("folder", [None, "~/named"])
def test_no_folder_is_named_after_a_missing_home(tmp_path, monkeypatch, caplog, folder):
    monkeypatch.chdir(tmp_path)
    for name in ("NNAPY_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 987654)
    assert not DiskCache(folder).store(KEY, [b"code"])
    assert "no home folder" in caplog.text and not list(tmp_path.iterdir())
    monkeypatch.setenv("HOME", str(tmp_path))
    assert DiskCache(folder).folder.is_relative_to(tmp_path)


def test_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "named"))
    assert DiskCache().folder == tmp_path / "named"
    monkeypatch.delenv("NNAPY_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert DiskCache().folder == tmp_path / "nnapy"

    assert DiskCache().store(KEY, [b"code"])
    monkeypatch.setenv("NNAPY_CACHE_MB", "0")
    assert DiskCache().load(KEY) is None
    assert not DiskCache().store(OTHER, [b""])
    monkeypatch.setenv("NNAPY_CACHE_MB", "2G")
    with pytest.raises(BadData, match=r"NNAPY_CACHE_MB.*'2G'"):
        DiskCache()
