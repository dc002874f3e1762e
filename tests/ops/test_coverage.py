"""The registry of records, and the feature level that covers an operation."""

import json

import numpy as np
import pytest

from nnapy.graph import FeatureLevel, GraphBuilder, Operand, Quantization
from nnapy.ops.arithmetic import Add, Div, FloorMod
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.convolution import Conv2D
from nnapy.ops.extension import Extension, ExtensionOp
from nnapy.ops.linear import FullyConnected
from nnapy.ops.logic import Select
from nnapy.ops.nnapi.coverage import LEVELS, least_level
from nnapy.ops.normalization import Softmax
from nnapy.ops.registry import NNAPI_RECORDS, OperationCode
from nnapy.ops.shaping import Reshape
from nnapy.testing.conformance import build_model, load_cases

VERSIONS = {"V1_0": 1, "V1_1": 2, "V1_2": 3, "V1_3": 4, "AIDL_V2": 6, "AIDL_V3": 7}
# The folder's README says that upstream has since lowered the levels in this file.
OVERSTATED = "conv2d_v1_2"


def tensor(*shape, dtype="float32", scale=None):
    return Operand(np.dtype(dtype), shape, scale and Quantization.uniform(scale))


def level(op, inputs, output, extensions=()):
    builder = GraphBuilder([*inputs, output])
    builder.emit(op, range(len(inputs)), [len(inputs)])
    graph = builder.build(range(len(inputs)), [len(inputs)])
    return least_level(graph, graph.operations[0], extensions)


IMAGE, VECTOR = tensor(1, 4, 4, 2), tensor(2)
CONVOLUTION = [IMAGE, tensor(2, 1, 1, 2), VECTOR]
BYTES, SIGNED = (tensor(1, 4, 4, 2, dtype=dtype, scale=0.5) for dtype in ("uint8", "int8"))
PER_CHANNEL = Operand(np.dtype("int8"), (2, 1, 1, 2), Quantization((1.0, 2.0), (0, 0), 0))
CHANNEL_BIAS = Operand(np.dtype("int32"), (2,), Quantization((0.5, 1.0), (0, 0), 0))
INTEGERS = tensor(2, dtype="int32")


def test_the_codes_are_androids(shared):
    enums = json.loads((shared / "conformance" / "api.json").read_text())["enums"]
    androids = {name.removeprefix("ANEURALNETWORKS_"): code for name, code in enums["OperationCode"].items()}
    assert {code.name: code for code in OperationCode} == androids | {"OEM_OPERATION": 10000}
    assert len(NNAPI_RECORDS) == 106


@pytest.mark.parametrize(
    ("op", "inputs", "output", "expected"),
    [
        (Add(), [IMAGE, VECTOR], IMAGE, 1),
        (Add(), [IMAGE, Operand.constant(np.array(1, np.float32))], IMAGE, 1),
        (Add(), [tensor(2, dtype="float16")] * 2, tensor(2, dtype="float16"), 3),
        (Add(), [tensor(0)] * 2, tensor(0), 3),
        (Add(), [SIGNED] * 2, SIGNED, 4),
        (Div(rounding="trunc"), [VECTOR] * 2, VECTOR, 2),
        (Div(rounding="floor"), [INTEGERS] * 2, INTEGERS, 4),
        (Conv2D(padding="same"), CONVOLUTION, IMAGE, 1),
        (Conv2D(padding=((0, 0), (0, 0))), CONVOLUTION, IMAGE, 1),
        (Conv2D(dilation=(2, 2)), CONVOLUTION, IMAGE, 3),
        (Conv2D(), [BYTES, PER_CHANNEL, CHANNEL_BIAS], BYTES, 3),
        (Conv2D(), [SIGNED, PER_CHANNEL, CHANNEL_BIAS], SIGNED, 4),
        (Softmax(), [IMAGE], IMAGE, 1),
        (Softmax(axis=1), [IMAGE], IMAGE, 3),
        (Reshape(shape=(2,)), [INTEGERS], INTEGERS, 6),
    ],
)
def test_the_least_level(op, inputs, output, expected):
    assert level(op, inputs, output) == LEVELS[expected]


@pytest.mark.parametrize(
    ("op", "inputs", "output", "reason"),
    [
        (FloorMod(), [VECTOR] * 2, VECTOR, "no such operation"),
        (Add(), [tensor(2, dtype="int64")] * 2, tensor(2, dtype="int64"), "no type for int64[2]"),
        (Add(), [tensor()] * 2, tensor(), "not FLOAT32"),
        (Add(), [tensor(1, 1, 1, 1, 2), VECTOR], tensor(1, 1, 1, 1, 2), "at most 4, not 5"),
        (Add(activation="tanh"), [VECTOR] * 2, VECTOR, "activation='tanh'"),
        (Div(rounding="trunc"), [INTEGERS] * 2, INTEGERS, "rounding='trunc'"),
        (Conv2D(), [IMAGE, PER_CHANNEL, VECTOR], IMAGE, "(weights) must be TENSOR_FLOAT32"),
        (Conv2D(), [IMAGE, tensor(2, 1, 1, 1), VECTOR], IMAGE, "channels"),
        (FullyConnected(keep_dims=True), [IMAGE, tensor(2, 2), VECTOR], IMAGE, "keep_dims=True"),
        (Select(), [tensor(2, dtype="bool"), IMAGE, IMAGE], IMAGE, "shape"),
        (Reshape(shape=(1, 4, 4, 2)), [BYTES], BYTES._replace(quantization=Quantization.uniform(2)), "scale"),
        (Deferred(record=Reshape, make=Reshape, count=1), [VECTOR, INTEGERS], VECTOR, "computed"),
    ],
)
def test_what_nnapi_lacks_has_a_reason(op, inputs, output, reason):
    assert reason in level(op, inputs, output)


def test_an_extension_operation_needs_its_extension():
    op = ExtensionOp(extension="com.example.a", code=0, output_count=1)
    assert level(op, [VECTOR], VECTOR, [Extension("com.example.a")]) == FeatureLevel.LEVEL_3
    assert "'com.example.a'" in level(op, [VECTOR], VECTOR, [Extension("com.example.b")])


def test_androids_cases_are_covered_at_their_stated_levels(shared):
    wrong = []
    for case in load_cases(shared / "conformance"):
        if not case.expect_failure:
            graph = build_model(case).graph
            levels = [least_level(graph, operation) for operation in graph.operations]
            if reasons := [level for level in levels if isinstance(level, str)]:
                wrong.append(f"{case.name}: {reasons[0]}")
            elif (
                case.min_version in VERSIONS
                and not case.name.startswith(OVERSTATED)
                and max(levels) != LEVELS[VERSIONS[case.min_version]]
            ):
                wrong.append(f"{case.name}: {max(levels).name}, not {case.min_version}")
    assert not wrong, "\n".join(wrong)
