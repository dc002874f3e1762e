"""Types and declarations that few files have, each of which LiteRT runs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from ai_edge_litert.interpreter import Interpreter as LiteRT
from support.tflite.oracle import XNNPACK, assert_agree, litert, runner
from support.tflite.writer import Net, make, write

import nnapy
from nnapy.tflite import Interpreter, NnApiDelegate

RNG = np.random.default_rng(0)
REALS = np.float32([-300, -9, -3.5, -2.5, 0.5, 1.7, 6.5, 20, 300])


def drawn(dtype, *shape, bits=None):
    bits = bits or np.iinfo(dtype).bits
    return RNG.integers(-(1 << bits - 1), 1 << bits - 1, shape).astype(dtype)


def assert_as_litert(net, *inputs, **allowance):
    """Compiled, with no fallback, and on the reference."""
    content = write(net)
    expected = litert(content, XNNPACK)(*inputs)
    for device in ("nnapy-cpu", "nnapi-reference"):
        assert_agree(list(nnapy.load(content, devices=[device]).run(*inputs).values()), expected, **allowance)
    assert_agree(runner(Interpreter(model_content=content))(*inputs), expected, **allowance)


@pytest.mark.parametrize(("scale", "is_constant"), [(0.5, True), ([0.5, 1, 2, 3], True), (0.5, False)])
def test_old_uint8_embeddings_are_signed(scale, is_constant):
    net, table = Net(), drawn("uint8", 4, 6)
    indexes = net.input([3], "int32")
    rows = net.constant(table, scale=scale) if is_constant else net.input(table.shape, "uint8", scale)
    net.outputs = [net.op("EMBEDDING_LOOKUP", [indexes, rows], net.tensor([3, 6]))]
    assert_as_litert(net, np.int32([3, 0, 2]), *[table] * (not is_constant))


@pytest.mark.parametrize(("source", "target"), [("int16", "int32"), ("int32", "int16"), ("int32", "int8")])
@pytest.mark.parametrize("ratio", [1, 0.5, 0.25, 0.0137, 3e-5, 2, 301.7])
def test_quantize_to_and_from_int32(source, target, ratio):
    x = np.concatenate(
        [drawn(source, 200, bits=8), drawn(source, 200, bits=16 if ratio > 1 or source == "int16" else 30)]
    )
    net = Net()
    zeros = [0 if dtype == "int16" else -7 for dtype in (source, target)]
    inputs = [net.input(x.shape, source, 0.25 * ratio, zeros[0])]
    net.outputs = [net.op("QUANTIZE", inputs, net.tensor(x.shape, target, 0.25, zeros[1]))]
    assert_as_litert(net, x)


@pytest.mark.parametrize("scale", [None, 0.3])
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(("adj_x", "adj_y"), [(False, False), (True, False), (False, True)])
def test_batch_matmul_from_int8_to_int32(scale, is_constant, adj_x, adj_y):
    x, y = drawn("int8", 2, 1, 5, 3001), drawn("int8", 3, 3001, 19)
    x[0, 0, 0], y[0, :, 0] = 127, 127  # a sum that float32 cannot hold
    x, y = (x.mT.copy() if adj_x else x), (y.mT.copy() if adj_y else y)
    net = Net()
    inputs = [net.input(x.shape, "int8", scale)]
    inputs += [net.constant(y, scale=scale) if is_constant else net.input(y.shape, "int8", scale)]
    sums = net.tensor([2, 3, 5, 19], "int32", scale)
    net.outputs = [net.op("BATCH_MATMUL", inputs, sums, adj_x=adj_x, adj_y=adj_y)]
    assert_as_litert(net, x, *[y] * (not is_constant))


def narrowed(name, dtype):
    net = Net()
    narrow = net.op(name, [net.input(REALS.shape)], net.tensor(REALS.shape, dtype, 0.5, 1))
    net.outputs = [net.op("DEQUANTIZE" if name == "QUANTIZE" else name, [narrow], net.tensor(REALS.shape))]
    return net


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("QUANTIZE", "int4"), ("QUANTIZE", "uint4"), ("CAST", "int4"), ("CAST", "int2")],
)
def test_narrow_activations_saturate(name, dtype):
    assert_as_litert(narrowed(name, dtype), REALS, tolerance=0)


def test_int4_inputs_and_outputs_are_moved_as_bytes():
    net, x = Net(), drawn("int8", 2, 4, bits=4)
    cache = net.input(x.shape, "int4", 0.5)
    new = net.op("QUANTIZE", [net.input([1, 4])], net.tensor([1, 4], "int4", 0.5))
    inputs = [cache, new, net.constant(np.int32([1, 0]))]
    updated = net.op("DYNAMIC_UPDATE_SLICE", inputs, net.tensor(x.shape, "int4", 0.5))
    net.outputs = [net.op("CONCATENATION", [updated, cache], net.tensor([4, 4], "int4", 0.5), axis=0)]
    assert_as_litert(net, x, REALS[None, :4])


def test_the_delegate_leaves_packed_activations_to_litert():
    content = write(narrowed("QUANTIZE", "int4"))
    with NnApiDelegate() as delegate:
        run = runner(LiteRT(model_content=content, experimental_delegates=[delegate]))
        assert_agree(run(REALS), litert(content)(REALS))
        assert not delegate.has_errors


@pytest.mark.parametrize("name", ["ADD", "SUB", "MAXIMUM", "SQUARED_DIFFERENCE"])
def test_a_stale_type_is_overruled(name):
    net = Net()
    x, y = (net.input([40], "int8", 0.5) for _ in range(2))
    stale = net.op(name, [x, y], net.tensor([40], "float32", 0.5))
    net.outputs = [net.op("ADD", [x, stale], net.tensor([40], "float32", 0.25, 3))]
    assert_as_litert(net, drawn("int8", 40, bits=4) * 2, drawn("int8", 40, bits=4) * 2)


def recurrent():
    net = Net()
    x, state = net.input([1, 2]), net.input([1, 2], is_variable=True)
    identity, bias = net.constant(np.eye(2, dtype=np.float32)), net.constant(np.float32([0, 0]))
    y = net.op("RNN", [x, identity, identity, bias, state], net.tensor([1, 2]))
    net.outputs = [net.op("ADD", [y, state], net.tensor([1, 2]))]
    return net


def test_an_input_that_is_a_variable_keeps_its_state():
    def history(kind):
        interpreter = kind(model_content=write(recurrent()))
        interpreter.allocate_tensors()
        x, state = (detail["index"] for detail in interpreter.get_input_details())
        (y,) = (detail["index"] for detail in interpreter.get_output_details())
        interpreter.set_tensor(state, np.float32([[10, 20]]))
        for step in range(4):
            if step == 2:
                interpreter.reset_all_variables()
            interpreter.set_tensor(x, np.float32([[1, 2]]))
            interpreter.invoke()
            yield from map(interpreter.get_tensor, (y, state))

    assert_agree(list(history(Interpreter)), list(history(LiteRT)))


def test_an_input_that_is_a_variable_can_be_given_in_each_call():
    assert_as_litert(recurrent(), np.float32([[1, 2]]), np.float32([[10, 20]]))


def test_an_unknown_quantization_is_named():
    net = Net()
    kind, details = fb.QuantizationDetails.CustomQuantization, make("CustomQuantization", custom=[1])
    x = net.input(
        [2], "int8", quantization=make("QuantizationParameters", details_type=kind, details=details)
    )
    net.outputs = [x]
    with pytest.raises(nnapy.BadData, match=r"model is not supported: .*tensor 0: .* is CustomQuantization"):
        nnapy.load(write(net))
