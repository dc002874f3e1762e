"""Views against NumPy. Each element holds its own position, so that equal arrays mean equal addresses."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nnapy.compiler.ir.view import View, coalesced

CASES = 400


def counting(shape):
    array = np.arange(math.prod(shape)).reshape(shape)
    return View.constant(array), array


def random_item(rng, length):
    if rng.random() < 0.2:
        return int(rng.integers(-length, length))
    start, stop = (
        None if rng.random() < 0.7 else int(rng.integers(-length - 1, length + 2)) for _ in range(2)
    )
    return slice(start, stop, int(rng.choice([1, 1, 1, 2, 3, -1, -2])))


def refactored(rng, shape):
    """Another shape of the same size, whose axes may be split, merged or of one element."""
    size, lengths = math.prod(shape), []
    while size > 1:
        lengths.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= lengths[-1]
    return (*lengths, *[1] * rng.integers(2))


def changed(rng, view, array):
    """Both, after the same random change."""
    match rng.integers(4):
        case 0:
            order = rng.permutation(view.rank).tolist()
            return view.transpose(order), array.transpose(order)
        case 1:
            index = [random_item(rng, length) for length in view.shape[: rng.integers(view.rank + 1)]]
            index[rng.integers(len(index) + 1) : 0] = [None] * rng.integers(2)
            return view.select(*index), array[(*index, ...)]
        case 2:
            shape = (*[2] * rng.integers(2), *(3 if n == 1 and rng.random() < 0.5 else n for n in view.shape))
            return view.broadcast(shape), np.broadcast_to(array, shape)
    axis = int(rng.integers(view.rank + 1))
    return view.expand(axis, 2), np.broadcast_to(np.expand_dims(array, axis), view.expand(axis, 2).shape)


@pytest.fixture
def cases():
    """A generator, the dense shape, and a view of it that is not empty, with NumPy's own."""
    made = []
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        shape = tuple(rng.integers(1, 7, rng.integers(1, 5)).tolist())
        view, array = counting(shape)
        for _ in range(rng.integers(4)):
            if (following := changed(rng, view, array))[1].size:
                view, array = following
        made.append((rng, shape, view, array))
    return made


def test_any_change_matches_numpy(cases):
    for rng, _, view, array in cases:
        after, expected = changed(rng, view, array)
        np.testing.assert_array_equal(after.array(), expected, strict=True)


def test_span_and_density(cases):
    for _, shape, view, array in cases:
        assert view.span == (array.min(), array.max() + 1)
        assert view.is_dense == (np.diff(array.ravel()) == 1).all()
        assert view.is_whole == np.array_equal(array.ravel(), np.arange(math.prod(shape)))


def test_a_reshape_succeeds_exactly_when_numpy_needs_no_copy(cases):
    outcomes = set()
    for rng, _, view, array in cases:
        shape = refactored(rng, view.shape)
        reshaped, expected = view.reshape(shape), array.reshape(shape)
        assert (reshaped is not None) == np.shares_memory(expected, array)
        if reshaped is not None:
            np.testing.assert_array_equal(reshaped.array(), expected, strict=True)
        outcomes.add(reshaped is None)
    assert outcomes == {False, True}


def test_coalescing_leaves_nothing_to_merge(cases):
    for _, _, view, array in cases:
        shape = coalesced([view], 0, view.rank)
        merged = view.regroup(0, view.rank, shape)
        np.testing.assert_array_equal(merged.array(), array.reshape(shape))
        for axis in range(len(shape) - 1):
            assert merged.reshape((*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])) is None


def test_a_located_view_indexes_the_same_elements(cases):
    located = 0
    for rng, dense, view, array in cases:
        for shape in (dense, refactored(rng, dense) or (1,)):
            if found := view.locate(shape):
                first, steps = found
                index = first + np.indices(view.shape).reshape(view.rank, view.size).T @ steps
                np.testing.assert_array_equal(np.ravel_multi_index(index.T, shape), array.ravel())
                located += 1
    assert located > CASES


def test_windows_slide_as_numpy_slides_them():
    rng = np.random.default_rng(0)
    for _ in range(50):
        window, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        view, array = counting((2, *rng.integers(7, 12, 2), 3))
        reach = [(length - 1) * step + 1 for length, step in zip(window, dilation, strict=True)]
        every = np.moveaxis(sliding_window_view(array, reach, (1, 2)), 3, -1)
        expected = every[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
        actual = view.windows(expected.shape[1:3], window, stride, dilation).array()
        np.testing.assert_array_equal(actual, expected, strict=True)
