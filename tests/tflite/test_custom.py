"""The custom operators that are built in, and those that users register."""

import numpy as np
import pytest
from support.tflite import programs as programs
from support.tflite.oracle import XNNPACK, assert_agree, assert_matches_litert, ours
from support.tflite.writer import Net, write

from nnapy.tflite import register_custom_op
from nnapy.tflite.convert import operators

RNG = np.random.default_rng(1)
IMAGE = RNG.normal(size=(1, 6, 4, 3)).astype(np.float32)
X = np.float32([1, -2, 3])


@pytest.fixture(autouse=True)
def forget_registrations():
    yield
    operators.REGISTERED.clear()


@pytest.mark.parametrize("program", [programs.unpooling, programs.transpose_bias])
def test_mediapipe_operators(program):
    assert_matches_litert(write(*program()), [IMAGE], resolver=XNNPACK)


def test_pooling_gives_mediapipes_positions():
    (net,) = programs.unpooling()
    net.outputs = net.operators[0][1].outputs
    windows = IMAGE.reshape(2, 3, 2, 2, 3).swapaxes(1, 2).reshape(1, 2, 2, 6, 3)
    assert_agree(ours(write(net))(IMAGE), [windows.max(axis=3), np.float32(windows.argmax(axis=3) + 0.1)])


@pytest.mark.parametrize("options", [{}, {"use_regular_nms": True, "detections_per_class": 2}])
def test_detection_postprocess(options):
    inputs = list(RNG.random((2, 1, 30, 4), np.float32))
    assert_matches_litert(write(*programs.detection(**options)), inputs)


@pytest.mark.parametrize(
    ("value", "cause"), [(None, "is missing"), ("many", "cannot be read"), (-1, "must be a count")]
)
def test_detection_options_are_checked(value, cause):
    with pytest.raises(ValueError, match=f"num_classes {cause}"):
        ours(write(*programs.detection(num_classes=value)))


def around_custom(dtype="float32", scale=None):
    net = Net()
    x = net.op("ABS", [net.input([3], dtype, scale)], net.tensor([3], dtype, scale))
    y = net.op("Mine", [x], net.tensor([3], dtype, scale), custom=b"\x02")
    net.outputs = [net.op("ADD", [y, y], net.tensor([3], dtype, scale))]
    return write(net)


@pytest.mark.parametrize("shapes", [None, lambda shape: [(2 * shape[0],)]])
def test_a_python_function_runs_as_an_operator(shapes):
    with pytest.raises(ValueError, match=r"'Mine'.*register_custom_op"):
        ours(around_custom())
    register_custom_op("Mine", lambda x, options: x.repeat(options[0]), shapes, options=True)
    assert_agree(ours(around_custom())(X), [np.float32([2, 2, 4, 4, 6, 6])])


def test_the_function_sees_real_numbers():
    register_custom_op("Mine", np.square)
    assert_agree(ours(around_custom("int8", 0.5))(np.int8([2, -4, 6])), [np.int8([4, 16, 36])])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: x.fill(0), "read-only"),
        (lambda x: None, "must return 1 arrays"),
        (lambda x: (x, x), "must return 1 arrays"),
    ],
)
def test_a_failing_function_is_named(function, cause):
    register_custom_op("Mine", function)
    with pytest.raises(RuntimeError, match=f"Mine.*{cause}"):
        ours(around_custom())(X)
