"""Published models: their metadata, and the faults that other runtimes have had with ordinary files."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from support.tflite.oracle import assert_agree, assert_matches_litert, ours
from support.tflite.writer import Net, pack, write

from nnapy.tflite.file.metadata import TfliteMetadata
from nnapy.tflite.file.reader import read


@pytest.fixture
def published(shared):
    return lambda name: (shared / "models" / f"{name}.tflite").read_bytes()


def test_labels_and_normalization(published):
    file = read(published("mobilenet_v2_1.0_224_quant"))
    assert TfliteMetadata(file).labels()[286] == "Egyptian cat"
    assert TfliteMetadata(file).normalization(0) == ((127.5,), (127.5,))


def test_a_model_without_metadata():
    file = read(write(Net()))
    assert TfliteMetadata(file).labels() is None
    assert TfliteMetadata(file).normalization(0) is None


def test_damaged_metadata_is_named(published):
    content = published("mobilenet_v1_0.25_128_quant")
    with pytest.raises(ValueError, match="that the model's metadata names cannot be read"):
        TfliteMetadata(read(content[:-100])).labels()
    file = read(content)
    with pytest.raises(ValueError, match="metadata is corrupt"):
        TfliteMetadata(file._replace(metadata={"TFLITE_METADATA": file.metadata["TFLITE_METADATA"][:90]}))


def test_an_edge_tpu_model_is_refused_by_name(published):
    with pytest.raises(ValueError, match="edgetpu-custom-op"):
        ours(published("split_concat_edgetpu"))


def test_an_integer_lstm_keeps_its_state(published):
    digits = np.random.default_rng(0).integers(0, 256, (5, 1, 1, 28, 28), np.uint8)
    assert_matches_litert(published("keras_lstm_mnist_ptq"), *digits)


def test_renumbered_tensors_give_the_same_outputs(published):
    content, rng = published("mlperf_tiny_kws_int8"), np.random.default_rng(0)
    made = fb.ModelT.InitFromPackedBuf(content)
    (subgraph,) = made.subgraphs
    renumbered = rng.permutation(len(subgraph.tensors)).astype(np.int32)
    subgraph.tensors = [subgraph.tensors[old] for old in renumbered.argsort()]
    for part in (subgraph, *subgraph.operators):
        part.inputs, part.outputs = renumbered[part.inputs], renumbered[part.outputs]
    x = rng.integers(-128, 128, (1, 49, 10, 1), np.int8)
    assert_agree(ours(pack(made))(x), ours(content)(x))


def applied(name, x, *constants, scale=None, result=(), **options):
    net = Net()
    inputs = [net.input(x.shape, x.dtype, scale), *map(net.constant, constants)]
    net.outputs = [net.op(name, inputs, net.tensor((), x.dtype, *result), **options)]
    return ours(write(net))(x)


def test_rank_0_is_a_scalar():
    assert_agree(applied("POW", np.float32([1, 2, 3]), np.float32(3)), [np.float32([1, 8, 27])])


def test_rank_above_4():
    x = np.arange(12, dtype=np.float32).reshape(1, 2, 1, 2, 3)
    assert_agree(applied("RESHAPE", x, np.int32([4, 3])), [x.reshape(4, 3)])


def test_mean_changes_scale():
    mean = applied(
        "MEAN", np.int8([2, 4, 6, 8]), np.int32([0]), scale=0.5, result=(0.25, -10), keep_dims=True
    )
    assert_agree(mean, [np.int8([0])])


def test_width_and_height_are_not_swapped():
    resized = applied("RESIZE_BILINEAR", np.float32([[1, 2], [3, 4]])[None, ..., None], np.int32([2, 4]))
    assert_agree(resized, [np.float32([[1, 1.5, 2, 2], [3, 3.5, 4, 4]])[None, ..., None]])


def test_dilation_counts():
    x, ones = np.arange(25, dtype=np.float32).reshape(1, 5, 5, 1), np.ones((1, 3, 3, 1), np.float32)
    options = {"padding": 1, "stride_w": 1, "stride_h": 1, "dilation_w_factor": 2, "dilation_h_factor": 2}
    assert_agree(applied("CONV_2D", x, ones, **options), [np.full((1, 1, 1, 1), 108, np.float32)])


def test_padding_before_a_convolution():
    net = Net()
    padded = net.op(
        "PAD",
        [net.input([1, 4, 4, 1]), net.constant(np.int32([[0, 0], [0, 1], [0, 1], [0, 0]]))],
        net.tensor(),
    )
    ones = net.constant(np.ones((1, 3, 3, 1), np.float32))
    net.outputs = [net.op("CONV_2D", [padded, ones], net.tensor(), padding=1, stride_w=2, stride_h=2)]
    assert_agree(
        ours(write(net))(np.ones((1, 4, 4, 1), np.float32)), [np.float32([9, 6, 6, 4]).reshape(1, 2, 2, 1)]
    )
