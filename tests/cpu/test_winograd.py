"""What lies outside an output's window does not reach it, although Winograd's tiles are wider."""

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, assert_same_bytes, run
from numpy.lib.stride_tricks import sliding_window_view

from nnapy.drivers.cpu.codegen.kernels.contraction import outliers, winograd
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.graph import GraphBuilder, Operand
from nnapy.ops.convolution import Conv2D
from nnapy.ops.evaluate import specialize

HOST = Processor(runnable_targets()[0])


@pytest.fixture(params=[2, 4], ids=["2x2", "4x4"], autouse=True)
def side(request, monkeypatch):
    monkeypatch.setattr(winograd, "best_side", lambda *_: request.param)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def weights_for(x):
    """They give outputs of about one for inputs of about one."""
    return noise(20, 3, 3, x.shape[3]) / (9 * x.shape[3]) ** 0.5


def convolved(x, weights, processor=HOST):
    builder = GraphBuilder()
    inputs = [builder.add(Operand(x.dtype, x.shape)), builder.add(Operand.constant(weights)), None]
    y = builder.apply(Conv2D(padding="same"), inputs, Operand(x.dtype, None))
    return run(specialize(builder.build(inputs[:1], [y])), [x], processor)[0]


def windows(x):
    return sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))


def exact(x, weights):
    return np.einsum("byxcij,kijc->byxk", windows(x.astype(float)), weights.astype(float))


def assert_unmoved(x, weights, is_outlier, processor=HOST):
    actual, expected = convolved(x, weights, processor), exact(x, weights)
    is_clean = ~windows(is_outlier).any((3, 4, 5))
    assert np.abs(actual - expected)[is_clean].max() <= 1e-4 * np.median(np.abs(expected[is_clean]))


@pytest.mark.parametrize("depth", [8, 64, 512])
@pytest.mark.parametrize("channels", [slice(1), slice(None)], ids=["first channel", "all channels"])
def test_a_pixel_of_any_size_in_any_place(depth, channels):
    x = noise(72, 10, 10, depth)
    is_outlier = np.zeros(x.shape, bool)
    for item, size in enumerate(np.geomspace(2, 1e4, 60).tolist() + np.geomspace(1e5, 1e37, 12).tolist()):
        at = item, 3 + item % 4, 3 + item // 4 % 4, channels
        x[at], is_outlier[at] = size, True
    assert_unmoved(x, weights_for(x), is_outlier)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_at_any_scale_of_the_layer(scale):
    x = noise(1, 13, 11, 16) * np.float32(scale)
    x[0, 5, 4, 3] *= 1e6
    assert_unmoved(x, weights_for(x), np.abs(x) > 10 * scale)


def test_a_large_channel_with_small_weights_hides_nothing():
    x = noise(1, 12, 12, 16)
    weights, is_outlier = weights_for(x), np.zeros(x.shape, bool)
    x[..., 0] *= 1e7
    weights[..., 0] /= 1e7
    x[0, 5, 5, 9], is_outlier[0, 5, 5, 9] = 1e6, True
    assert_unmoved(x, weights, is_outlier)


def test_an_empty_window_gives_exactly_zero():
    x = np.zeros((1, 12, 12, 16), np.float32)
    x[0, 5, 6] = 1e6
    np.testing.assert_allclose(convolved(x, weights_for(x)), exact(x, weights_for(x)), rtol=1e-3, atol=0)


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_nan_and_infinity_land_in_their_windows_and_other_rows_are_untouched(target):
    plain = noise(2, 13, 10, 5)
    x, weights, processor = plain.copy(), weights_for(plain), Processor(target, threads=3)
    x[0, 0, 0, 0], x[0, 5, 4, 1], x[0, 6, 5, 2], x[0, 12, 9, 4] = np.inf, -np.inf, np.inf, np.nan
    actual = convolved(x, weights, processor)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, exact(x, weights), atol=1e-4)
    assert_same_bytes(actual[1:], convolved(plain, weights, processor)[1:])


@pytest.mark.parametrize("kind", ["dense", "after a ReLU", "few pixels", "one large channel", "blank"])
def test_ordinary_tiles_are_not_computed_directly(kind, monkeypatch):
    def poisoned(f, guard, tile, channels):
        return [f.number(np.nan)] * len(guard.gains) ** 2

    monkeypatch.setattr(outliers, "_directly", poisoned)
    x = noise(1, 30, 29, 64)
    x = {
        "dense": x,
        "after a ReLU": (x - 1).clip(min=0),
        "few pixels": x * (noise(1, 30, 29, 1) > 1.5),
        "one large channel": x + np.float32([1e4] + [0] * 63),
        "blank": x * 0,
    }[kind]
    assert np.isnan(convolved(x, weights_for(x))).mean() <= 0.02
    x[0, 9, 9] = np.inf
    assert np.isnan(convolved(x, weights_for(x))).any(3).sum() > 9, "the poison must show"


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3, 0.6])
def test_many_nans_among_empty_pixels(share):
    x = noise(4, 14, 13, 8) * (noise(4, 14, 13, 1) > 0.5)
    x[np.random.default_rng(0).random(x.shape[:3]) < share, 3] = np.nan
    np.testing.assert_allclose(convolved(x, weights_for(x)), exact(x, weights_for(x)), atol=1e-4)


def test_a_layer_full_of_nan_is_not_computed_directly(monkeypatch):
    monkeypatch.setattr(outliers, "_directly", lambda f, guard, *_: [f.number(7)] * len(guard.gains) ** 2)
    x = noise(1, 13, 14, 8)
    x[..., 2] = np.nan
    assert np.isnan(convolved(x, weights_for(x))).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("weight", [np.nan, np.inf, 1e25])
def test_an_extreme_weight_stays_in_its_channel(weight):
    x = noise(1, 9, 9, 8).clip(min=0)
    weights = weights_for(x)
    weights[4, 1, 1, 2] = weight
    np.testing.assert_allclose(convolved(x, weights), exact(x, weights), rtol=1e-4, atol=1e-4)
