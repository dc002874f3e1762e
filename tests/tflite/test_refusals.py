"""A file that is corrupt or unsupported is refused with a ValueError that names the cause."""

import gzip

import numpy as np
import pytest
from support.tflite.writer import Net, make, model, pack, write

from nnapy.ops.evaluate import specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read


def load(content):
    file = read(content)
    main = file.subgraphs[0]
    return specialize(convert(file).graph, [main.tensors[index].shape for index in main.inputs])


def dense():
    net = Net()
    x, weights = net.input([1, 4], "int8", 0.5), net.constant(np.ones((3, 4), np.int8), scale=[1, 2, 3])
    net.outputs = [net.op("FULLY_CONNECTED", [x, weights], net.tensor([1, 3], "int8", 0.5))]
    return net


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (gzip.compress(b"model"), "gzip"),
        (b"<!DOCTYPE html>", "web page"),
        (bytes(64), "it begins with"),
    ],
)
def test_other_formats_are_named(content, cause):
    with pytest.raises(ValueError, match=f"not a .tflite model.*{cause}"):
        read(content)


def test_every_truncation_is_refused():
    content = write(dense())
    for length in range(len(content) - 16):  # The last bytes may be padding.
        with pytest.raises(ValueError, match=r"truncated or corrupt|not a \.tflite model"):
            read(content[:length])


@pytest.mark.parametrize(
    ("part", "field", "value", "cause"),
    [
        ("model", "version", 2, "schema version is 2"),
        ("model", "subgraphs", [], "no subgraph"),
        ("subgraph", "outputs", [9], "tensor 9, but there are 3"),
        ("subgraph", "inputs", [], "tensor 0 .* no earlier operator writes it"),
        ("subgraph", "inputs", [0, 2], "tensor 2 .* written more than once"),
        ("operator", "inputs", [0, -2], "operator 0: it names tensor -2"),
        ("operator", "inputs", [0], "1 inputs, not 2"),
        ("operator", "inputs", [-1, 1], "input 0 cannot be omitted"),
        ("operator", "inputs", [2, 1], "no earlier operator writes it"),
        ("operator", "outputs", [], "0 outputs, not 1"),
        ("operator", "opcodeIndex", 5, "operator code 5"),
        ("options", "fusedActivationFunction", 9, "fused_activation_function has the value 9"),
        ("options", "weightsFormat", 1, "weights_format has the value 1"),
        ("weights", "buffer", 7, "tensor 1: it names buffer 7"),
        ("weights", "shape", [3, 5], "need 15 bytes, but it has 12"),
        ("weights", "shape", [3, -4], "negative dimension"),
        ("weights", "shape", [1] * 17, "limit on rank"),
        ("weights", "shape", [0, 1 << 30, 1 << 30], "limit on tensor bytes"),
        ("weights", "shape", [4, 3], "3 scales for dimension 0"),
        ("weights", "type", 99, "element type 99"),
        ("weights", "type", 5, "STRING, is not supported"),
        ("weights", "externalBuffer", 1, "in another file"),
        ("input", "shape", [1 << 20, 1 << 20], "limit on tensor bytes"),
        ("output", "type", 0, "declared float32, but must be quantized int8"),
        ("quantization", "scale", [float("nan")], "scale must be positive and finite, not nan"),
        ("quantization", "scale", [-1.0], "scale must be positive"),
        ("quantization", "zeroPoint", [200], "zero point 200 is outside the range of INT8"),
        ("quantization", "zeroPoint", [0, 0], "1 scales but 2 zero points"),
    ],
)
def test_a_bad_field_is_named(part, field, value, cause):
    made = model(dense())
    (subgraph,) = made.subgraphs
    x, weights, y = subgraph.tensors
    parts = {
        "model": made, "subgraph": subgraph, "operator": subgraph.operators[0], "input": x, "output": y,
        "weights": weights, "options": subgraph.operators[0].builtinOptions, "quantization": x.quantization,
    }  # fmt: skip
    setattr(parts[part], field, value)
    with pytest.raises(ValueError, match=cause):
        load(pack(made))


@pytest.mark.parametrize(
    ("name", "parameter", "output", "cause"),
    [
        ("LESS", np.float32(1), "float32", "declared float32, but must be bool"),
        ("RESHAPE", np.int32([4]), "int32", "declared int32, but must be float32"),
        ("ARG_MAX", np.int32(0), "float32", "declared float32, but must be integer"),
        ("ARG_MAX", np.int32([0, 1]), "int32", r"axis must be one number, not int32\[2\]"),
        ("TRANSPOSE", np.float32([0]), "float32", "permutation must hold integers"),
        ("PAD", np.int32([1, 1]), "float32", r"paddings must have the shape \[n, 2\]"),
    ],
)
def test_types_and_parameters_must_suit_the_operator(name, parameter, output, cause):
    net = Net()
    net.outputs = [net.op(name, [net.input([4]), net.constant(parameter)], net.tensor([4], output))]
    with pytest.raises(ValueError, match=f"operator 0 \\({name}\\): .*{cause}"):
        load(write(net))


def test_all_unsupported_operators_are_named_at_once():
    net, called = Net(), Net()
    net.op("SKIP_GRAM", [], [])
    net.op("FlexErf", [], [], custom=b"")
    net.op("Mine\x1b[2J", [], [], custom=b"")
    net.op("CALL_ONCE", [], [], init_subgraph_index=1)
    net.op("ABS", [], [])
    called.op("HASHTABLE", [], [])
    made = model(net, called)
    made.operatorCodes[4].builtinCode = 999
    with pytest.raises(ValueError, match="SELECT_TF_OPS") as refusal:
        load(pack(made))
    assert r"'FlexErf', 'Mine\x1b[2J', HASHTABLE, SKIP_GRAM, builtin 999" in str(refusal.value)


def calling(*callees):
    net = Net()
    for callee in callees:
        net.op("STABLEHLO_COMPOSITE", [], [], decomposition_subgraph_index=callee)
    return net


@pytest.mark.parametrize(
    ("nets", "cause"),
    [
        ([calling(1), calling(0)], "cycle: 0 → 1 → 0"),
        ([calling(4)], "subgraph 4 is called, but the model has 1"),
        ([*(calling(n + 1) for n in range(2000)), calling()], "limit on nesting depth"),
        ([*(calling(n + 1, n + 1) for n in range(30)), calling()], "limit on operations"),
    ],
    ids=["cycle", "missing", "deep", "exponential"],
)
def test_calls_are_bounded(nets, cause):
    with pytest.raises(ValueError, match=cause):
        load(write(*nets))


def test_a_call_without_options_calls_subgraph_0():
    net = calling(1)
    net.operators[0][1].builtinOptions2 = None
    with pytest.raises(ValueError, match="cycle: 0 → 0"):
        load(write(net, Net()))


def test_a_small_file_cannot_describe_a_vast_model():
    class Shared:
        """Packs its table once, however often it is listed."""

        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    made = model(dense())
    made.subgraphs = [Shared(make("SubGraph", tensors=[Shared(make("Tensor", shape=[1]))] * 3000))] * 3000
    with pytest.raises(ValueError, match="referred to more often"):
        read(pack(made))
