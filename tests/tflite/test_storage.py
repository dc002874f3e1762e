"""Every form in which a file may store a tensor."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from support.tflite import models
from support.tflite.oracle import XNNPACK, assert_agree, assert_matches_litert, litert, ours
from support.tflite.writer import Net, make, model, pack, sparse, write

from nnapy.ops.evaluate import specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

RNG = np.random.default_rng(0)
# Each row lies on the levels to which a dynamic-range layer rounds it.
X = np.float32([[-128, 127, *RNG.integers(-127, 128, 62)], [-128, 127, *RNG.integers(-9, 9, 62)]]) / 128
WEIGHTS = RNG.integers(-8, 8, (8, 64), np.int8)


def dense(weights_of):
    net = Net()
    inputs = [net.input(X.shape), weights_of(net), -1]
    net.outputs = [net.op("FULLY_CONNECTED", inputs, net.tensor([2, 8]), asymmetric_quantize_inputs=True)]
    return net


def float_dense():
    return dense(lambda net: net.constant(np.float32(WEIGHTS)))


def assert_multiplies(content, weights=WEIGHTS):
    assert_agree(ours(content)(X), [X @ np.float32(weights).T])


def packed(values, bits):
    groups = (values.reshape(-1, 8 // bits).astype(np.uint8) & (1 << bits) - 1) << np.arange(0, 8, bits)
    return groups.sum(axis=1).astype(np.uint8)


def test_large_constants_are_views_of_the_file():
    content = models.dense(64, 64)
    weights = convert(read(content)).graph.operands[1].value
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))
    assert not weights.flags.writeable


def test_content_at_an_odd_address_gives_aligned_constants():
    weights = convert(read(memoryview(b"\0" + write(float_dense()))[1:])).graph.operands[1].value
    assert weights.flags.aligned
    np.testing.assert_array_equal(weights, WEIGHTS)


@pytest.mark.parametrize("bits", [2, 4])
def test_packed_weights(bits):
    weights, scales = WEIGHTS >> 4 - bits, np.linspace(0.1, 0.8, 8)
    content = write(
        dense(lambda net: net.constant(packed(weights, bits), (8, 64), f"int{bits}", scale=scales))
    )
    assert_multiplies(content, weights * scales[:, None])
    assert_matches_litert(content, [X], resolver=XNNPACK)


def test_blockwise_weights():
    # XNNPACK keeps only 8 bits of each scale.
    scales = np.float16(RNG.integers(25, 256, (8, 2)) / 256)

    def weights_of(net):
        blocks = make("BlockwiseQuantization", scales=net.constant(scales), zero_points=-1, block_size=32)
        kind = fb.QuantizationDetails.BlockwiseQuantization
        quantization = make("QuantizationParameters", details_type=kind, details=blocks)
        return net.constant(packed(WEIGHTS, 4), (8, 64), "int4", quantization=quantization)

    content = write(dense(weights_of))
    assert_multiplies(content, WEIGHTS * np.float32(scales).repeat(32, axis=1))
    assert_matches_litert(content, [X], resolver=XNNPACK)


def test_bfloat16_weights():
    halves = (np.float32(WEIGHTS).view(np.uint32) >> 16).astype(np.uint16)
    net = dense(lambda net: net.op("CAST", [net.constant(halves, dtype="bfloat16")], net.tensor([8, 64])))
    assert_matches_litert(write(net), [X])


def test_old_dynamic_range_weights_are_signed():
    content = write(dense(lambda net: net.constant(WEIGHTS.view(np.uint8), scale=0.5)))
    assert_multiplies(content, WEIGHTS / 2)
    assert_matches_litert(content, [X])


@pytest.mark.parametrize("block", [(), (1, 4), (2, 2)])
def test_sparse_float16_weights_fold(block):
    weights = np.float16(WEIGHTS * (RNG.random(WEIGHTS.shape) < 0.1))

    def weights_of(net):
        stored = net.constant(**sparse(weights, block))
        halves = net.op("DENSIFY", [stored], net.tensor([8, 64], "float16"))
        return net.op("DEQUANTIZE", [halves], net.tensor([8, 64]))

    content = write(dense(weights_of))
    assert_matches_litert(content, [X])
    assert len(specialize(convert(read(content)).graph, [X.shape]).operations) == 1


def test_sparse_weights_need_no_densify():
    weights = np.float32(WEIGHTS * (WEIGHTS > 5))
    assert_matches_litert(write(dense(lambda net: net.constant(**sparse(weights)))), [X])


@pytest.mark.parametrize(
    ("field", "cause"), [("arrayIndices", "sparse index lies outside"), ("arraySegments", "do not split")]
)
def test_sparse_indexes_are_checked(field, cause):
    stored = sparse(np.float32(WEIGHTS))
    getattr(stored["sparsity"].dimMetadata[1], field).values[-1] += 64
    with pytest.raises(ValueError, match=cause):
        convert(read(write(dense(lambda net: net.constant(**stored)))))


def test_buffers_after_the_flatbuffer():
    made, start = model(float_dense()), 4096
    data = made.buffers[1].data.tobytes()
    made.buffers[1] = make("Buffer", offset=start, size=len(data))
    content = pack(made).ljust(start, b"\0") + data
    assert_matches_litert(content, [X])
    with pytest.raises(ValueError, match="buffer 1: its data reaches byte"):
        read(content[:-1])


def test_files_with_only_the_old_operator_code():
    made = model(float_dense())
    made.operatorCodes[0].builtinCode = 0
    assert_multiplies(pack(made))


def test_stray_quantization_is_harmless():
    net = Net()
    x, weights = net.input([2, 64], "int8", 0.1), net.constant(WEIGHTS, scale=[0.1] * 8)
    bias = net.constant(np.arange(8, dtype=np.int32) * 50, scale=[0.01] * 8, axis=3)
    y = net.op("FULLY_CONNECTED", [x, weights, bias], net.tensor([2, 8], "int8", 0.2))
    net.outputs = [net.op("DEQUANTIZE", [y], net.tensor([2, 8], "float32", 3.0, 500))]
    stray = write(net)
    net.tensors[bias].quantization.quantizedDimension = 0
    net.tensors[net.outputs[0]].quantization = None
    assert_agree(ours(stray)(WEIGHTS[:2]), litert(write(net))(WEIGHTS[:2]))


def test_moving_data_ignores_a_change_of_scale():
    net = Net()
    x = net.input([2, 2], "int8", 0.1)
    net.outputs = [net.op("RESHAPE", [x], net.tensor([4], "int8", 0.7, 9), new_shape=[4])]
    assert_matches_litert(write(net), [np.int8([[1, 2], [3, 100]])])


def test_an_empty_constant_needs_no_buffer():
    net = Net()
    net.outputs = [net.op("RESHAPE", [net.input([1, 1]), net.tensor([0], "int32")], net.tensor())]
    assert_agree(ours(write(net))(np.float32([[4]])), [np.array(4, np.float32)])
