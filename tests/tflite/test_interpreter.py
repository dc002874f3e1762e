"""What the interpreter promises beyond LiteRT's API: compilations, state, views, files and memory."""

import gc
import weakref

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from support.fakes import Accelerator
from support.tflite import models as models
from support.tflite.writer import Net, write

import nnapy
from nnapy.drivers.cpu.model import CpuModel
from nnapy.graph import ResultCode
from nnapy.loading.shapes import KEPT_COMPILATIONS
from nnapy.tflite import Interpreter, OpResolverType

ONE = np.float32([1])


def test_all_other_shapes_share_one_compilation(monkeypatch):
    compiled, interpreter = models.count_compilations(monkeypatch), Interpreter(model_content=models.triple())
    for batch in (1, 3, 1, 2):
        x = models.noise((batch, 8, 8, 3), seed=batch)
        np.testing.assert_allclose(models.run(interpreter, x)[0], 3 * x, rtol=1e-6)
    assert compiled == [[(1, 8, 8, 3)], [(None, 8, 8, 3)]]


def test_a_device_without_open_sizes_keeps_the_latest_shapes(monkeypatch):
    compiled = models.count_compilations(monkeypatch)
    net = nnapy.load(models.triple(shape=(100,)), devices=Accelerator())
    for length in [*range(1, KEPT_COMPILATIONS + 1), 1, 99, 1, 2]:
        net(models.noise(length))
    assert compiled[1 + KEPT_COMPILATIONS :] == [[(99,)], [(2,)]]


def test_alternating_shapes_are_bound_once_and_share_their_memory(monkeypatch):
    interpreter, bind, bound = Interpreter(model_content=models.triple()), CpuModel.bind, []
    monkeypatch.setattr(
        CpuModel, "bind", lambda *given: bound.append(given[1][0].ctypes.data) or bind(*given)
    )
    for seed, length in enumerate([9, 2, 5] * 3):
        x = models.noise(length, seed=seed)
        np.testing.assert_allclose(models.run(interpreter, x)[0], 3 * x, rtol=1e-6)
        assert interpreter.get_tensor_details()[1]["shape"].tolist() == [length]
    assert bound == bound[:1] * 3


@pytest.mark.parametrize("seed", range(3))
def test_an_input_keeps_its_value_while_another_is_resized_at_random(seed):
    rng, reference = np.random.default_rng(seed), OpResolverType.BUILTIN_REF
    interpreter = Interpreter(None, models.sum_and_difference(), experimental_op_resolver_type=reference)
    interpreter.allocate_tensors()
    values = [np.zeros(2, np.float32)] * 2
    for _ in range(100):
        index = int(rng.integers(2))
        values[index] = rng.random((*rng.integers(0, 6, 1), *[1] * index, 2), np.float32)
        interpreter.resize_tensor_input(index, values[index].shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, values[index])
        interpreter.invoke()
        np.testing.assert_array_equal(interpreter.get_tensor(2), values[0] + values[1])


def test_a_view_outlives_its_interpreter():
    interpreter, x = Interpreter(model_content=models.triple()), models.noise((1, 8, 8, 3))
    models.run(interpreter, x)
    view = interpreter.tensor(0)()
    assert view.ctypes.data % 64 == 0
    with pytest.raises(RuntimeError, match="reference to internal data"):
        interpreter.resize_tensor_input(0, [64, 8, 8, 3])
    del interpreter
    models.run(Interpreter(model_content=models.triple()), -x)
    np.testing.assert_array_equal(view, x)


def test_a_view_outlives_a_resize_by_a_signature():
    interpreter = Interpreter(model_content=models.sum_and_difference())
    runner = interpreter.get_signature_runner()
    runner(a=np.float32([1, 2]), b=np.float32([3, 4]))
    view = interpreter.tensor(2)()
    runner(a=models.noise(1000), b=models.noise(1000))
    assert view.tolist() == [4, 6]


def test_an_intermediate_names_the_flag_that_keeps_it():
    interpreter = Interpreter(model_content=models.triple())
    models.run(interpreter, models.noise((1, 8, 8, 3)))
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(1)


def test_outputs_that_are_inputs_constants_or_repeated():
    net = Net()
    x, constant, _unused = net.input([2]), net.constant(np.float32([5, 6])), net.input([1])
    total = net.op("ADD", [x, constant], net.tensor([2]))
    net.outputs = [total, x, constant, total]
    outputs = models.run(Interpreter(model_content=write(net)), np.float32([1, 2]), ONE)
    assert [output.tolist() for output in outputs] == [[6, 8], [1, 2], [5, 6], [6, 8]]


def test_a_failed_run_is_a_runtime_error_with_its_code():
    net = Net()
    net.outputs = [
        net.op("GATHER", [net.constant(np.float32([5, 6])), net.input([1], "int32")], net.tensor([1]))
    ]
    interpreter = Interpreter(model_content=write(net))
    with pytest.raises(RuntimeError) as raised:
        models.run(interpreter, np.int32([2]))
    assert raised.value.code != ResultCode.NO_ERROR
    assert models.run(interpreter, np.int32([1]))[0].tolist() == [6]


def test_signatures_share_a_variable_that_may_grow():
    first, second = (Interpreter(model_content=models.accumulator()) for _ in range(2))
    add, append = first.get_signature_runner("add"), first.get_signature_runner("append")
    results = [runner(x=ONE)["total"].tolist() for runner in (add, add, append, add, append, add)]
    assert results == [[11], [12], [12, 1], [13, 2], [13, 2, 1], [14, 3, 2]]
    assert models.run(second, ONE)[0].tolist() == [11]


def state_of(interpreter):
    """The variable tensors, and with preserve_all_tensors what was read from each resource variable."""
    main = interpreter._tensors.main
    reads = [op["outputs"][0] for op in interpreter._get_ops_details() if op["op_name"] == "READ_VARIABLE"]
    return [*main.variable_tensors, *reads]


@pytest.mark.filterwarnings("ignore:Warning. Enabling")
@pytest.mark.parametrize("name", ["keras_lstm_mnist_ptq", "micro_wake_word_okay_nabu"])
def test_state_and_outputs_over_100_calls(shared, name):
    path = str(shared / f"models/{name}.tflite")
    plain, ours = Interpreter(path), Interpreter(path, experimental_preserve_all_tensors=True)
    resolver = litert.OpResolverType.BUILTIN_REF
    theirs = litert.Interpreter(path, None, None, 1, resolver, experimental_preserve_all_tensors=True)
    (detail,), state = ours.get_input_details(), state_of(ours)
    assert state
    errors = []
    for call in range(100):
        x = models.noise(detail["shape"], detail["dtype"], seed=call)
        outputs = [models.run(interpreter, x)[0].astype(int) for interpreter in (plain, ours, theirs)]
        np.testing.assert_allclose(outputs[:2], [outputs[2]] * 2, atol=4)
        for index in state:
            actual, expected = (it.get_tensor(index).astype(float) for it in (ours, theirs))
            errors.append(np.abs(actual - expected).mean() / np.iinfo(ours.get_tensor(index).dtype).max)
    assert max(errors) < 0.01


def test_the_edge_tpu_file_is_refused_by_name(shared):
    interpreter = Interpreter(shared / "models/split_concat_edgetpu.tflite")
    with pytest.raises(ValueError, match="edgetpu-custom-op") as raised:
        interpreter.allocate_tensors()
    assert isinstance(raised.value, RuntimeError)


@pytest.mark.parametrize("content", [models.triple(), models.recurrent(), models.positives()], ids=len)
def test_dropping_an_interpreter_frees_it_without_the_collector(content):
    gc.disable()
    try:
        interpreter = Interpreter(model_content=content)
        models.run(interpreter, models.noise(interpreter.get_input_details()[0]["shape"]))
        main = interpreter._tensors.main
        held = [weakref.ref(part) for part in (main.arrays[0], *main.cache._compilations.values())]
        del interpreter, main
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()
