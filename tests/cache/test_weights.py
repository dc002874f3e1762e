"""Equal constants are stored once and mapped once, whatever code reads them."""

import fcntl
import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support.tflite import models
from support.tflite.writer import Net, write

import nnapy
from nnapy.cache import DiskCache, disk
from nnapy.drivers.cpu.model import MachineCodeMaker
from nnapy.drivers.sharing import LEAST_SHARED_BYTES, gathered
from nnapy.drivers.weights import loaded_image, packs_in_use, store_image
from nnapy.tflite import Interpreter

KEY = b"k" * 32
WIDTH = 512
LAYER_BYTES = 4 * WIDTH**2
PROGRAM = """
import sys, numpy, nnapy.tflite
net = nnapy.tflite.Interpreter(sys.argv[1])
net.resize_tensor_input(0, [int(sys.argv[2]), 512])
net.allocate_tensors()
net.invoke()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(packs_in_use, "_items", {})
    return DiskCache()


def random_bytes(*sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 256, size, np.uint8) for size in sizes]


def stored_bytes(cache):
    return sum(entry.size for entry in cache.entries())


def largest(cache):
    return cache.folder / max(cache.entries(), key=lambda entry: entry.size).name


def mapped_bytes(cache):
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(cache.folder) in line]
    return sum(
        int(stop, 16) - int(start, 16) for start, stop in (line.split()[0].split("-") for line in lines)
    )


def check(weights, constants, margin):
    for held, constant in zip(weights.constants(), constants, strict=True):
        np.testing.assert_array_equal(held, constant)
    assert not any(address % 64 for address in weights.addresses())
    assert all(
        margin <= start and stop + margin <= len(weights.packs[n].content)
        for n, start, stop in weights.places
    )


def layers(rows, matrices):
    net = Net()
    x = net.input([rows, WIDTH])
    for matrix in matrices:
        x = net.op("FULLY_CONNECTED", [x, net.constant(matrix), -1], net.tensor([rows, WIDTH]))
    net.outputs = [x]
    return net


def matrices(count):
    return list(np.random.default_rng(1).standard_normal((count, WIDTH, WIDTH), np.float32) / 23)


def assert_multiplies(run, rows, weights):
    expected = x = models.noise((rows, WIDTH))
    for matrix in weights:
        expected = expected @ matrix.T
    np.testing.assert_allclose(run(x), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_random_images_get_their_own_constants_back(cache, seed):
    rng = np.random.default_rng(seed)
    pool, images = random_bytes(*rng.choice([0, 1, 100, 5000, 40_000, 200_000], 12), seed=seed), []
    for number in range(6):
        constants, margin = (
            [pool[n] for n in rng.integers(0, 12, rng.integers(10))],
            rng.choice([0, 512, 5000]),
        )
        weights = gathered(constants, int(margin), cache)
        check(weights, constants, margin)
        store_image(cache, bytes([number]), (number,), weights)
        images.append((constants, margin, weights if rng.random() < 0.5 else None))
    for number, (constants, margin, _) in enumerate(images):
        fields, weights = loaded_image(cache, bytes([number]))
        assert fields == (number,)
        check(weights, constants, margin)


def test_constants_lie_in_the_order_of_first_use(cache):
    a, b = random_bytes(LEAST_SHARED_BYTES, 100)
    first, second, third = gathered([b, a, b.copy()], 512, cache).addresses()
    assert (second - first, third) == (128, first)


def test_a_large_pack_is_not_used_for_a_small_part_of_it(cache):
    small, large = random_bytes(LEAST_SHARED_BYTES, 100 * LEAST_SHARED_BYTES)
    whole = gathered([small, large], 0, cache)
    assert whole.packs[0] not in gathered([small], 0, cache).packs
    assert whole.packs[0] in gathered([large], 0, cache).packs


def test_without_a_cache_a_process_still_shares_them_and_frees_them(cache):
    constants, off = random_bytes(1 << 20), DiskCache(max_bytes=0)
    first, second = (gathered(constants, 0, off) for _ in range(2))
    key = first.packs[0].key
    assert first.addresses() == second.addresses() and not cache.folder.exists()
    del first, second
    assert packs_in_use.get(key) is None


def test_a_pack_that_was_cleared_while_in_use_is_stored_again(cache):
    constants = random_bytes(1 << 20)
    first = gathered(constants, 0, cache)
    cache.clear()
    store_image(cache, KEY, (), gathered(constants, 0, cache))
    del first
    check(loaded_image(cache, KEY)[1], constants, 0)


def test_using_an_image_counts_as_using_its_pack(cache):
    weights = gathered(random_bytes(1 << 20), 0, cache)
    store_image(cache, KEY, (), weights)
    os.utime(largest(cache), (0, 0))
    loaded_image(cache, KEY)
    assert largest(cache).stat().st_mtime


@pytest.mark.falls_back
def test_an_image_that_does_not_fit_beside_its_pack_is_a_warning(cache, caplog):
    weights = gathered(random_bytes(1 << 20), 0, cache)
    cache.max_bytes = stored_bytes(cache) + 100
    store_image(cache, KEY, (), weights)
    assert "larger than NNAPY_CACHE_MB" in caplog.text


def test_a_stopped_process_delays_others_only_for_a_while(cache, monkeypatch):
    monkeypatch.setattr(disk, "_LONGEST_WAIT_SECONDS", 0.05)
    cache.folder.mkdir(0o700)
    folder, constants = os.open(cache.folder, os.O_RDONLY), random_bytes(1 << 20)
    fcntl.flock(folder, fcntl.LOCK_EX)
    check(gathered(constants, 0, cache), constants, 0)
    os.close(folder)


def test_threads_that_store_at_once_make_one_pack(cache):
    constants = random_bytes(1 << 20, 1 << 20, 1 << 20, 1 << 20)
    orders = [constants[n:] + constants[:n] for n in range(4)]
    threads = [threading.Thread(target=gathered, args=[order, 0, cache]) for order in orders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(cache.entries()) == 1


@pytest.mark.parametrize(
    "spoiled",
    [
        lambda content: None,
        lambda content: b"",
        lambda content: content[:5000],
        lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
        lambda content: content[:-9000] + bytes(9000),
    ],
    ids=["evicted", "empty", "cut", "index", "weights"],
)
def test_a_bad_pack_costs_one_compilation(cache, monkeypatch, spoiled):
    weights = matrices(1)
    content = write(layers(8, weights))
    assert_multiplies(nnapy.load(content), 8, weights)
    gc.collect()
    path = largest(cache)
    replacement = spoiled(path.read_bytes())
    path.unlink()
    if replacement is not None:
        path.write_bytes(replacement)
    assert_multiplies(nnapy.load(content), 8, weights)
    gc.collect()
    monkeypatch.delattr(MachineCodeMaker, "compile")
    assert_multiplies(nnapy.load(content), 8, weights)


@pytest.mark.parametrize("declared", [1, 3, 64])
def test_all_sizes_and_copies_of_a_model_share_its_weights(cache, declared):
    weights = matrices(3)
    nets = [nnapy.load(write(layers(declared, weights))) for _ in range(2)]
    for net, rows in zip(nets * 2, (declared, 7, 200, declared), strict=True):
        assert_multiplies(net, rows, weights)
    assert 3 * LAYER_BYTES < mapped_bytes(cache) < 3.2 * LAYER_BYTES > stored_bytes(cache)


def test_signatures_share_the_weights_that_they_have_in_common(cache):
    a, b, c = matrices(3)
    uses = {"long": (32, [a, b]), "short": (1, [c, b, a])}
    nets = [layers(*use) for use in uses.values()]
    signatures = {key: (n, {"x": 0}, {"y": nets[n].outputs[0]}) for n, key in enumerate(uses)}
    interpreter = Interpreter(None, write(*nets, signatures=signatures))
    for key, use in uses.items():
        assert_multiplies(lambda x, key=key: interpreter.get_signature_runner(key)(x=x)["y"], *use)
    assert 3 * LAYER_BYTES < mapped_bytes(cache) < 3.2 * LAYER_BYTES > stored_bytes(cache)


def test_processes_that_compile_for_different_sizes_share_the_weights(cache, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(write(layers(8, matrices(3))))
    children = [subprocess.Popen([sys.executable, "-c", PROGRAM, path, rows]) for rows in ("8", "9")]
    assert [child.wait(300) for child in children] == [0, 0]
    assert stored_bytes(cache) < 3.2 * LAYER_BYTES
