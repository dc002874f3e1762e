"""Reading intermediates and setting weights, as LiteRT's programs do with its default delegates off."""

import gc
import weakref

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from support.tflite import models
from support.tflite.cases import CASES
from support.tflite.forms import build
from support.tflite.oracle import OPTIMIZED, assert_agree, ours
from support.tflite.tasks import detector
from support.tflite.writer import Net, sparse, write

from nnapy.tflite import Interpreter
from nnapy.tflite.interpreter.amendments import _TAKE_ANY_WEIGHTS

X = models.noise((1, 5))


def plain(content, make=Interpreter):
    # LiteRT writes weights into the very bytes that it was given.
    interpreter = make(model_content=bytes(bytearray(content)), experimental_op_resolver_type=OPTIMIZED)
    interpreter.allocate_tensors()
    return interpreter


def chain():
    """Tensor 0 in, weights in 1, and tensors 2 to 8 computed one from another. It has a signature."""
    net = Net()
    x = net.op(
        "FULLY_CONNECTED", [net.input([1, 5]), net.constant(models.noise((3, 5))), -1], net.tensor([1, 3])
    )
    for _ in range(6):
        x = net.op("ADD", [x, x], net.tensor([1, 3]))
    net.outputs = [x]
    return write(net, signatures={"main": (0, {"x": 0}, {"y": x})})


def test_an_intermediate_is_that_of_the_last_run_and_is_compiled_once(monkeypatch):
    interpreter, weights = plain(chain()), models.noise((3, 5))
    compiled = models.count_compilations(monkeypatch)
    for seed in range(3):
        x = models.noise((1, 5), seed=seed)
        assert_agree(models.run(interpreter, x), [64 * x @ weights.T])
        assert_agree([interpreter.get_tensor(3), interpreter.tensor(3)()], [2 * x @ weights.T] * 2)
        assert_agree([interpreter.get_tensor(8)], [64 * x @ weights.T])
    assert len(compiled) == 1
    assert [detail["index"] for detail in interpreter.get_output_details()] == [8]
    x = models.noise((4, 5))
    interpreter.get_signature_runner()(x=x)
    assert_agree([interpreter.get_tensor(3)], [2 * x @ weights.T])


def test_reading_every_tensor_does_not_compile_for_each(monkeypatch):
    interpreter = plain(chain())
    (last,) = models.run(interpreter, X)
    compiled = models.count_compilations(monkeypatch)
    assert_agree([interpreter.get_tensor(k) for k in range(2, 9)], [last / 2 ** (8 - k) for k in range(2, 9)])
    assert len(compiled) == 4


def test_reading_an_intermediate_does_not_advance_the_state():
    interpreter, one = plain(models.accumulator()), np.float32([1])
    assert [models.run(interpreter, one)[0].item() for _ in range(2)] == [11, 12]
    for old in (11, 12, 13):
        assert interpreter.get_tensor(2) == old
        assert models.run(interpreter, one)[0] == old + 2
    with pytest.raises(ValueError, match="handle"):
        interpreter.get_tensor(1)
    assert models.run(interpreter, one)[0] == 16


def test_a_view_that_is_held_while_an_intermediate_is_read_stays_live():
    interpreter = plain(chain())
    (once,) = models.run(interpreter, X)
    view = interpreter.tensor(0)()
    interpreter.get_tensor(3)
    view *= 2
    del view
    interpreter.invoke()
    assert_agree([interpreter.get_tensor(8)], [2 * once])


def test_by_default_the_inputs_of_a_custom_operator_can_be_read():
    interpreter = Interpreter(model_content=detector())
    models.run(interpreter, np.full((1, 8, 8, 3), 255, np.uint8))
    scores = interpreter._get_ops_details()[-1]["inputs"][1]
    assert_agree([interpreter.get_tensor(scores)], [np.eye(3, dtype="f4")[None]])


def test_a_weight_is_set_as_in_litert_and_compiled_once(monkeypatch):
    pair = mine, _ = plain(chain()), plain(chain(), litert.Interpreter)
    compiled = models.count_compilations(monkeypatch)
    for seed in (1, 2, 3):
        for interpreter in pair:
            interpreter.set_tensor(0, X)
            interpreter.set_tensor(1, models.noise((3, 5), seed=seed))
            interpreter.tensor(1)()[0, 0] = seed
            assert interpreter.get_tensor(1)[0, 0] == seed
            interpreter.invoke()
        assert_agree(*([each.get_tensor(1), each.get_tensor(8)] for each in pair))
    assert len(compiled) == 1
    assert_agree(*(models.run(each, models.noise((4, 5))) for each in pair))
    assert [detail["index"] for detail in mine.get_input_details()] == [0]
    with pytest.raises(RuntimeError, match="fixed-size"):
        mine.resize_tensor_input(1, [5, 3])
    with pytest.raises(ValueError, match="Dimension mismatch"):
        mine.set_tensor(1, X)


def test_a_weight_can_be_set_before_allocating_and_belongs_to_one_interpreter():
    content = chain()
    first, second = Interpreter(model_content=content), Interpreter(model_content=content)
    first.set_tensor(1, np.zeros((3, 5), np.float32))
    assert not first.get_signature_runner()(x=X)["y"].any()
    assert second.get_signature_runner()(x=X)["y"].all()


def test_looking_at_a_weight_compiles_nothing(monkeypatch):
    interpreter = plain(chain())
    before, compiled = models.run(interpreter, X), models.count_compilations(monkeypatch)
    assert interpreter.tensor(1)().shape == (3, 5)
    for _ in range(2):
        assert_agree(models.run(interpreter, X), before, tolerance=0)
    assert not compiled


def test_a_constant_that_decides_a_shape_can_be_set_and_set_right_again():
    net = Net()
    net.outputs = [net.op("RESHAPE", [net.input([6]), net.constant(np.int32([2, 3]))], net.tensor([2, 3]))]
    interpreter, x = plain(write(net)), models.noise(6)
    interpreter.set_tensor(1, np.int32([4, 4]))
    with pytest.raises(RuntimeError, match="RESHAPE"):
        models.run(interpreter, x)
    interpreter.set_tensor(1, np.int32([3, 2]))
    assert_agree(models.run(interpreter, x), [x.reshape(3, 2)])


@pytest.mark.parametrize(("bits", "most"), [(2, 1), (4, 7)])
def test_packed_weights_are_set_by_their_numbers(bits, most):
    net = Net()
    weights = net.constant(np.zeros(bits, np.uint8), (2, 4), f"int{bits}", scale=0.5)
    net.outputs = [net.op("DEQUANTIZE", [weights], net.tensor([2, 4]))]
    interpreter, numbers = plain(write(net)), np.int8([[-2, -1, 0, 1], [most, -most - 1, 1, 0]])
    interpreter.set_tensor(0, numbers)
    assert_agree([*models.run(interpreter), interpreter.get_tensor(0)], [np.float32(numbers / 2), numbers])
    with pytest.raises(ValueError, match="holds only"):
        interpreter.set_tensor(0, numbers + 1)


def test_a_sparse_constant_gives_its_stored_numbers():
    net, matrix = Net(), np.float32([[1, 0, 2], [0, 0, 3]])
    net.outputs = [net.op("DENSIFY", [net.constant(**sparse(matrix))], net.tensor([2, 3]))]
    mine, theirs = plain(write(net)), plain(write(net), litert.Interpreter)
    assert mine.get_tensor(0).tolist() == theirs.get_tensor(0).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="sparse"):
        mine.set_tensor(0, matrix)


def test_an_amended_interpreter_is_freed_without_the_collector():
    gc.disable()
    try:
        interpreter = plain(models.accumulator())
        models.run(interpreter, np.float32([1]))
        interpreter.get_tensor(2)
        reference = weakref.ref(interpreter._tensors.main)
        del interpreter
        assert reference() is None
    finally:
        gc.enable()


WEIGHTED = {
    (case.name, form): case for case in CASES if case.name in _TAKE_ANY_WEIGHTS for form in case.forms
}


@pytest.mark.parametrize(("name", "form"), WEIGHTED)
def test_weights_that_are_set_give_what_they_would_in_the_file(name, form):
    net, inputs = build(WEIGHTED[name, form], form)
    original = plain(content := write(net))
    net.data = {index: np.zeros_like(data) for index, data in net.data.items()}
    interpreter = plain(write(net))
    for index in net.data:
        interpreter.set_tensor(index, original.get_tensor(index))
    assert_agree(models.run(interpreter, *inputs), ours(content)(*inputs))
