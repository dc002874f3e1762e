"""Through each interface, code is generated for the declared shapes and once more, whatever sizes follow."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from support.tflite import models, programs
from support.tflite.writer import Net, write

import nnapy
from nnapy.drivers.cpu.model import MachineCodeMaker
from nnapy.graph import BadData
from nnapy.loading import shapes
from nnapy.tflite import Interpreter, NnApiDelegate

SIZES = [(1, 100, 97), (1, 1, 1), (3, 9, 2), (1, 16, 33), (2, 64, 16), (1, 7, 130)]


def enlarging():
    """Halves an image, enlarges it to the input's own size, and averages. It declares [1, 16, 16, 3]."""
    net, same = Net(), {"padding": 0, "stride_w": 2, "stride_h": 2}
    x = net.input([1, 16, 16, 3], shape_signature=[-1, -1, -1, 3])
    weights, bias = net.constant(models.noise((8, 3, 3, 3))), net.constant(models.noise(8))
    y = net.op("CONV_2D", [x, weights, bias], net.tensor([1, 8, 8, 8]), **same)
    shape = net.op("SHAPE", [x], net.tensor([4], "int32"), out_type=2)
    bounds = [net.constant(np.int32([n])) for n in (1, 3, 1)]
    size = net.op("STRIDED_SLICE", [shape, *bounds], net.tensor([2], "int32"))
    y = net.op("RESIZE_BILINEAR", [y, size], net.tensor([1, 16, 16, 8]), half_pixel_centers=True)
    pool = {"filter_width": 3, "filter_height": 3, **same}
    net.outputs = [net.op("AVERAGE_POOL_2D", [y], net.tensor([1, 8, 8, 8]), **pool)]
    return write(net, signatures={"main": (0, {"x": x}, {"y": net.outputs[0]})})


def by_interpreter(content):
    interpreter = Interpreter(model_content=content, num_threads=2)
    return lambda x: models.run(interpreter, x)[0]


def by_signature(content):
    runner = Interpreter(model_content=content).get_signature_runner()
    return lambda x: runner(x=x)["y"]


def by_delegate(content):
    interpreter = litert.Interpreter(model_content=content, experimental_delegates=[NnApiDelegate()])
    return lambda x: models.run(interpreter, x)[0]


def by_litert(content):
    interpreter = litert.Interpreter(model_content=content)
    return lambda x: models.run(interpreter, x)[0]


@pytest.fixture
def generated(monkeypatch):
    """Gains the inputs' shapes whenever code is generated."""
    monkeypatch.setenv("NNAPY_CACHE_MB", "0")
    shapes, real = [], MachineCodeMaker.compile

    def counted(self, graph, *rest):
        shapes.append([x.shape for x in graph.parameters])
        return real(self, graph, *rest)

    monkeypatch.setattr(MachineCodeMaker, "compile", counted)
    return shapes


@pytest.mark.parametrize("interface", [by_interpreter, by_signature, nnapy.load, by_delegate])
def test_new_sizes_generate_no_code(interface, generated):
    ours, theirs = interface(enlarging()), by_litert(enlarging())
    for number, size in enumerate([(1, 16, 16), *SIZES, (1, 16, 16)]):
        x = models.noise((*size, 3), seed=number)
        np.testing.assert_allclose(ours(x), theirs(x), atol=1e-4, strict=True)
    assert generated == [[(1, 16, 16, 3)], [(None, None, None, 3)]]


def test_an_answer_does_not_depend_on_what_ran_before():
    inputs = [models.noise((*size, 3)) for size in SIZES]
    forwards, backwards = (list(map(nnapy.load(enlarging()), order)) for order in (inputs, inputs[::-1]))
    assert all(map(np.array_equal, forwards, backwards[::-1]))


def test_a_model_with_unknown_dimensions_is_compiled_once(generated):
    model = nnapy.Model()
    model.output(
        model.softmax(model.fully_connected(model.input([None, 5]), models.noise((3, 5)), np.ones(3)))
    )
    model.finish()
    ours, reference = (nnapy.Compilation(model, name) for name in ("nnapy-cpu", "nnapi-reference"))
    for rows in (4, 1, 300, 17):
        x = models.noise((rows, 5))
        np.testing.assert_allclose(ours.run([x])[0], reference.run([x])[0], atol=1e-5)
    assert generated == [[(None, 5)]]


def test_a_size_that_a_rule_refuses_is_named_and_generates_no_code(generated):
    net = nnapy.load(models.sum_and_difference())
    net(models.noise(5), models.noise(5))
    with pytest.raises(BadData, match=r"operation 0 \(ADD\).*\[3\].*\[4\]"):
        net(models.noise(3), models.noise(4))
    assert generated == [[(2,), (2,)], [(None,), (None,)]]


def test_a_length_of_one_is_still_broadcast_and_an_empty_axis_runs():
    net = nnapy.load(models.sum_and_difference())
    for lengths in (5, 5), (5, 1), (1, 7), (0, 0), (0, 1):
        a, b = map(models.noise, lengths)
        np.testing.assert_array_equal(net(a=a, b=b)["sum"], a + b, strict=True)


def test_a_loop_in_a_file_has_no_time_limit_unless_it_is_given_one(monkeypatch):
    content, x = write(*programs.counted(programs.scaled)), np.zeros(3, np.float32)
    with pytest.raises(TimeoutError, match=r"longer than its 0\.001 s"):
        nnapy.load(content, loop_timeout=0.001)(np.int32(2**31 - 1), x)
    monkeypatch.setattr(shapes, "ENDLESS_NS", 2_000_000)
    with pytest.raises(TimeoutError, match=r"longer than its 0\.002 s"):
        nnapy.load(content)(np.int32(2**31 - 1), x)
