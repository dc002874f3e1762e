"""Generated code is right for signed zeros, NaN and infinity, whatever was rewritten on the way."""

import itertools

import numpy as np
import pytest
from cpu.harness import run
from support.tflite.oracle import XNNPACK, litert, ours
from support.tflite.writer import Net, write

import nnapy
from nnapy.compiler.lowering.rules.elementwise import FORMULAS
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.graph import GraphBuilder, Operand, Quantization
from nnapy.ops import conversion, reduction
from nnapy.ops.base.checks import Kind
from nnapy.ops.evaluate import evaluate, specialize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, 3, -0.25, 1e30])
FLOAT = Operand(SPECIAL.dtype, None)
# IEEE 754 lets a maximum of two zeros be either.
EITHER_ZERO = ("MAXIMUM", "MINIMUM", "RELU", "RELU6", "RELU_0_TO_1")
RECORDS = [record for record in FORMULAS if all(Kind.FLOAT & kind for kind in record.takes.values())]


@pytest.fixture(params=dict.fromkeys([runnable_targets()[0], runnable_targets()[-1]]))
def compute(request):
    return lambda graph, inputs: run(graph, inputs, Processor(request.param))


def assert_same(compute, builder, outputs, x=SPECIAL, signs=True):
    graph = specialize(builder.build([0], outputs))
    for actual, expected in zip(compute(graph, [x]), evaluate(graph, [x]), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
        zeros = (expected == 0) & signs
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_formula_beside_each_special_constant(compute, record):
    builder = GraphBuilder([Operand(SPECIAL.dtype, SPECIAL.shape)])
    arguments = [(0,)]
    if len(record.takes) == 2:
        mixed_zeros = np.resize(SPECIAL[:2], SPECIAL.shape)
        constants = [builder.add(Operand.constant(np.array(value))) for value in (*SPECIAL, mixed_zeros)]
        arguments = [pair for constant in constants for pair in itertools.permutations((0, constant))]
    is_test = record.__module__.endswith("logic")
    attributes = {"alpha": 0.5, "low": -1.3, "high": 2.0, "bits": 5}
    op = record(**{name: value for name, value in attributes.items() if name in record.fields})
    outputs = [
        builder.apply(op, pair, Operand(np.dtype(bool), None) if is_test else FLOAT) for pair in arguments
    ]
    assert_same(compute, builder, outputs, signs=record.name not in EITHER_ZERO)


@pytest.mark.parametrize("length", [1, 2, 40])
def test_a_sum_of_negative_zeros_is_positive(compute, length):
    x = np.full((3, length), -0.0, np.float32)
    builder = GraphBuilder([Operand(x.dtype, x.shape)])
    assert_same(compute, builder, [builder.apply(reduction.ReduceSum(axes=(1,)), [0], FLOAT)], x)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_quantized_number_has_no_negative_zero(compute, dtype):
    x = np.float32([-0.0, -0.25, 0.25, -1, np.inf, -np.inf])
    builder = GraphBuilder([Operand(x.dtype, x.shape)])
    stored = builder.apply(
        conversion.QuantizeOp(), [0], Operand(np.dtype(dtype), None, Quantization.uniform(1))
    )
    assert_same(compute, builder, [builder.apply(conversion.Dequantize(), [stored], FLOAT)], x)


def assert_as_litert(net, x):
    content = write(net)
    expected = litert(content, XNNPACK)(x)
    np.testing.assert_equal(ours(content)(x), expected)
    np.testing.assert_equal(list(nnapy.load(content, devices=["nnapi-reference"]).run(x).values()), expected)


@pytest.mark.parametrize("source", ["float32", "float16", "int32"])
@pytest.mark.parametrize("target", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"])
def test_a_cast_out_of_range(source, target):
    x = np.float32([*SPECIAL, 255.9, 300, -300, 7e4, -7e4, 2**31, -3e9, 5e9, 1e19, -1e19]).astype(source)
    net = Net()
    net.outputs = [net.op("CAST", [net.input(x.shape, source)], net.tensor(x.shape, target))]
    assert_as_litert(net, x)


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [1, 3, 40])
def test_the_position_of_an_extreme_passes_over_nan(name, axis, length):
    x = np.random.default_rng(0).choice(np.float32([np.nan, np.nan, np.nan, 1, 2, 3]), (50, length))
    x[0] = np.nan
    x, net = np.ascontiguousarray(x if axis else x.T), Net()
    inputs = [net.input(x.shape), net.constant(np.int32([axis]))]
    net.outputs = [net.op(name, inputs, net.tensor([50], "int32"), output_type=2)]
    assert_as_litert(net, x)


@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 1e30])
def test_a_row_of_a_dynamic_range_layer_is_alone_with_its_extreme(extreme):
    rng, net = np.random.default_rng(0), Net()
    weights = net.constant(rng.integers(-127, 128, (5, 32), np.int8), scale=1e-4)
    net.outputs = [net.op("FULLY_CONNECTED", [net.input([4, 32]), weights, -1], net.tensor([4, 5]))]
    x, compiled = rng.normal(size=(4, 32)).astype(np.float32), ours(write(net))
    (plain,) = compiled(x)
    x[2, 1] = extreme
    (actual,) = compiled(x)
    np.testing.assert_array_equal(np.delete(actual, 2, 0), np.delete(plain, 2, 0))
    assert (np.isfinite(actual[2]) == np.isfinite(extreme)).all()
    np.testing.assert_allclose(actual, nnapy.load(write(net), devices=["nnapi-reference"])(x), rtol=1e-5)
