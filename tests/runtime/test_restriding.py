import numpy as np
import pytest
from support.fakes import Accelerator

import nnapy
from nnapy.hal import Overhead, Performance
from nnapy.runtime import discovery
from nnapy.runtime.restriding import PATIENCE, Restrider


def rearranged(rng, shape, dtype):
    """A view with the given shape whose axes lie in memory in any order and direction."""
    order = rng.permutation(len(shape))
    stored = rng.integers(0, 100, [shape[axis] for axis in order]).astype(dtype)
    return np.flip(stored.transpose(np.argsort(order)), np.flatnonzero(rng.random(len(shape)) < 0.3).tolist())


@pytest.mark.parametrize("seed", range(24))
def test_every_copy_has_the_values(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shape = (int(rng.choice([1, 2])), *rng.integers(30, 70, 2).tolist(), int(rng.choice([3, 4, 17])))
    dtype = rng.choice(["u1", "i1", "i2", "f2", "f4", "i4", "?"])
    compilations = []
    bind = nnapy.Compilation.bind
    monkeypatch.setattr(nnapy.Compilation, "bind", lambda *args: compilations.append(1) or bind(*args))
    restrider, value = Restrider(np.zeros(shape, dtype)), rearranged(rng, shape, dtype)
    for _ in range(PATIENCE + 2):
        value[...] = rng.integers(0, 2 if dtype == "?" else 100, shape)
        restrider.fill(value)
        np.testing.assert_array_equal(restrider.target, value)
    assert len(compilations) == 1


def test_no_other_device_is_given_the_copy(monkeypatch):
    eager = Accelerator(beyond_nnapi=True, performance=Performance(0, 0), overhead=Overhead(0, 0))
    monkeypatch.setattr(discovery, "default_devices", lambda: [eager, *discovery.cpu_devices()])
    value = np.arange(6000, dtype=np.float32).reshape(100, 60).T
    restrider = Restrider(np.zeros(value.shape, value.dtype))
    for _ in range(PATIENCE + 1):
        restrider.fill(value)
    assert (restrider.target == value).all() and eager.prepared == []


@pytest.mark.parametrize("view", [np.s_[::2, :, :], np.s_[:50, :, :3]], ids=["stepped", "cropped"])
def test_views_with_gaps_are_copied_too(view):
    value = np.arange(100 * 60 * 4, dtype=np.float32).reshape(100, 60, 4)[view]
    restrider = Restrider(np.zeros(value.shape, value.dtype))
    for _ in range(PATIENCE + 2):
        value += 1
        restrider.fill(value)
        np.testing.assert_array_equal(restrider.target, value)
