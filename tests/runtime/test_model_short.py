"""The short form: one method for each record, with NumPy constants and inferred outputs."""

import inspect

import numpy as np
import pytest

from nnapy import Model, OperandType
from nnapy.graph import BadData, Error, FeatureLevel, limits
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.evaluate import evaluate
from nnapy.ops.nnapi.coverage import least_level
from nnapy.ops.nnapi.forms import forms
from nnapy.ops.nnapi.operand_types import types_of
from nnapy.runtime.model import method_name
from nnapy.testing.conformance import build_model, load_cases

WEIGHTS, BIAS = np.ones((4, 3, 3, 2)), np.zeros(4)


def run(model, outputs, *inputs):
    model.output(*outputs)
    return [output.tolist() for output in evaluate(model.finish().graph, inputs)]


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ({}, (1, 6, 6, 4)),
        ({"stride": 2, "activation": "relu6"}, (1, 3, 3, 4)),
        ({"stride": [1, 2], "padding": "same"}, (1, 8, 4, 4)),
        ({"padding": 1, "dilation": np.int64(2)}, (1, 6, 6, 4)),
        ({"padding": (1, 0)}, (1, 8, 6, 4)),
        ({"padding": ((1, 0), (0, 2))}, (1, 7, 8, 4)),
    ],
)
def test_a_convolution_infers_its_output(attributes, shape):
    model = Model()
    y = model.conv_2d(model.input([1, 8, 8, 2]), WEIGHTS, BIAS, **attributes)
    assert (y.operand.shape, y.operand.code) == (shape, OperandType.TENSOR_FLOAT32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_numbers_are_constants_of_the_other_inputs_type(dtype):
    model = Model()
    x = model.input([2], dtype)
    y = model.sub(10, model.mul(x, [2, 3]))
    assert y.operand.dtype == dtype
    assert run(model, [y], np.array([1, 2], dtype)) == [[8, 4]]


def test_constants_are_copied():
    model, offsets = Model(), np.ones(100, np.float32)
    y = model.add(model.input([100]), offsets)
    offsets[:] = 5
    assert run(model, [y], np.zeros(100, np.float32)) == [[1] * 100]


def test_quantized_operations():
    model = Model()
    x = model.input([1, 1, 1, 2], np.int8, scale=0.5, zero_point=-1)
    weights = model.constant(np.array([1, 2, 3, 4], np.int8).reshape(2, 1, 1, 2), scale=[1.0, 0.5])
    with pytest.raises(BadData, match="needs output_scale"):
        model.conv_2d(x, weights, [0, 4])
    y = model.conv_2d(x, weights, [0, 4], output_scale=0.25, output_zero_point=3)
    padded = model.pad_v2(model.reshape(y, shape=-1), 7, paddings=[[0, 1]])
    assert padded.operand.quantization == y.operand.quantization
    assert run(model, [model.dequantize(padded)], np.array([[[[1, 3]]]], np.int8)) == [[5.0, 6.5, 1.0]]


def test_the_output_type_can_be_chosen():
    model = Model()
    x = model.input([2])
    outputs = [
        model.cast(x, output_type=np.int32),
        model.quantize(x, output_type=np.int8, output_scale=0.5),
        model.fill(3, shape=[2], output_type=np.int32),
    ]
    assert [output.operand.dtype for output in outputs] == [np.int32, np.int8, np.int32]
    assert run(model, outputs, np.array([1.5, -2], np.float32)) == [[1, -2], [3, -4], [3, 3]]


@pytest.mark.parametrize("shape", [[4], [None], []])
def test_several_inputs_and_outputs(shape):
    model = Model()
    first, second = model.split(model.input(shape), axis=0, count=2)
    values, indexes = model.topk_v2(model.concatenation(second, first, [0.5], axis=0), k=2)
    assert run(model, [values, indexes], np.array([4, 1, 2, 3], np.float32)) == [[4, 3], [2, 1]]


@pytest.mark.parametrize("steps", [3, None])
@pytest.mark.parametrize(("keywords", "count"), [({}, 1), ({"with_state": True}, 2)])
def test_a_keyword_can_choose_among_signatures(steps, keywords, count):
    model, one = Model(), np.ones((1, 1))
    outputs = model.unidirectional_sequence_rnn(
        model.input([1, steps, 1]), one, one, [0], one, time_major=False, activation="none", **keywords
    )
    assert run(model, outputs, np.ones((1, 3, 1), np.float32)) == [[[[2], [3], [4]]], [[4]]][:count]


def test_optional_tensors_can_be_left_out_by_name():
    model, zero = Model(), np.zeros((1, 1))
    gates = ("forget", "cell", "output")
    weights = {f"{gate}_{kind}": zero for gate in gates for kind in ("weights", "recurrent_weights")}
    biases = {f"{gate}_bias": [0] for gate in gates}
    _, _, cell, _ = model.lstm(model.input([1, 1]), **weights, **biases, output_state=zero, cell_state=[[4]])
    assert run(model, [cell], np.ones((1, 1), np.float32)) == [[[2]]]


def test_control_flow():
    def finished(build):
        model = Model()
        model.output(build(model, model.input([1])))
        return model.finish()

    small, double = finished(lambda m, x: m.less(x, 100)), finished(lambda m, x: m.mul(x, 2))
    model = Model()
    x = model.input([1])
    (grown,) = model.while_(x, condition=small, body=double)
    chosen = model.if_(model.greater(x, 0), grown, then_graph=double, else_graph=finished(Model.neg))
    assert run(model, chosen, np.array([3], np.float32)) == [[384]]


def test_branches_need_no_inputs():
    first, second, model = Model(), Model(), Model()
    first.output(first.neg([1.0]))
    second.output(second.neg([2.0]))
    chosen = model.if_(model.input([1], bool), then_graph=first.finish(), else_graph=second.finish())
    assert run(model, chosen, np.array([False])) == [[-2]]


def test_nesting_is_limited_and_shared_branches_are_walked_once():
    def around(inner):
        model = Model()
        model.output(*model.if_([True], model.input([1]), then_graph=inner, else_graph=inner))
        return model.finish()

    model = Model()
    model.output(model.neg(model.input([1])))
    model.finish()
    for _ in range(limits.NESTING.most):
        model = around(model)
    assert least_level(model.graph, model.graph.operations[0]) == FeatureLevel.LEVEL_4
    with pytest.raises(BadData, match="limit on nesting depth"):
        around(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, activation="gelu"), "choose from 'none', 'relu'"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, stride=1.5), "stride must hold integers"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, stride=[1, 1, 1]), r"shape \[2\]"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, stride=0), "stride"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, strides=2), "unexpected keyword argument 'strides'"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, np.zeros(5)), "bias"),
        (lambda m, x: m.conv_2d(x, None), r"input 1 \(weights\): it cannot be omitted"),
        (lambda m, x: m.conv_2d(x, WEIGHTS, BIAS, stride=None), "stride cannot be None"),
        (lambda m, x: m.add(x, 1, activation=3), "choose from"),
        (lambda m, x: m.add(x, np.zeros(3)), "broadcast"),
        (lambda m, x: m.add(x, "one"), "input 1"),
        (lambda m, x: m.add(x, [[1], [1, 2]]), "rows differ"),
        (lambda m, x: m.add(x, np.zeros([1] * 5)), "rank at most 4, not 5"),
        (lambda m, x: m.add(x, Model().input([1])), "another model"),
        (lambda m, x: m.logical_not(x), "must be TENSOR_BOOL8, not TENSOR_FLOAT32"),
        (lambda m, x: m.reshape(x), "missing a required argument: 'shape'"),
        (lambda m, x: m.reshape(x, shape=x), "use add_operation"),
        (lambda m, x: m.relu(x, output_scale=0.5), "no quantized output"),
    ],
)
def test_a_refused_call_names_its_cause_and_adds_nothing(call, message):
    model = Model()
    x = model.input([1, 8, 8, 2])
    with pytest.raises(BadData, match=f"operation 0 .*{message}"):
        call(model, x)
    model.output(model.relu(x))
    assert len(model.finish().graph.operands) == 2


def restated(graph, operation):
    """The operation through the short form, from its operands' types and its attributes."""
    model, op, first = Model(), operation.op, graph.operands[operation.outputs[0]]
    inputs = []
    for operand in graph.inputs_of(operation):
        if operand is None or operand.code is None:
            inputs.append(operand and operand.value.item())
        elif operand.quantization and operand.quantization.axis is not None:
            scales, _, axis = operand.quantization
            inputs.append(model.constant(np.zeros(operand.shape, np.int8), scale=scales, channel_dim=axis))
        else:
            parameters = (
                (operand.quantization.scale, operand.quantization.zero_point) if operand.quantization else ()
            )
            inputs.append(model.input(operand.shape, operand.code, *parameters))
    method = getattr(model, method_name(type(op)))
    keywords = {k: v for k, v in op.attributes.items() if k in inspect.signature(method).parameters}
    quantizations = [output.quantization for output in graph.outputs_of(operation)]
    if any(quantizations):
        keywords["output_scale"] = [q and q.scale for q in quantizations]
        keywords["output_zero_point"] = [q and q.zero_point for q in quantizations]
    results = method(*inputs, output_type=types_of(first)[0], **keywords)
    return [result.operand for result in (results if isinstance(results, list) else [results])]


def test_the_short_form_restates_the_operations_of_androids_cases(shared):
    restated_records = set()
    for case in load_cases(shared / "conformance"):
        if case.expect_failure or case.referenced or len(case.main.operations) > 1:
            continue
        graph = build_model(case).graph
        operation = graph.operations[-1]
        if isinstance(operation.op, Deferred) or not all(
            graph.operands[i].is_static for i in operation.reads
        ):
            continue
        try:
            outputs = restated(graph, operation)
        except Error as error:
            pytest.fail(f"{case.name}: {error}")
        for made, declared, expected in zip(outputs, graph.outputs_of(operation), case.outputs, strict=False):
            assert made.code == declared.code, case.name
            assert expected.ignored or not made.is_static or declared.admits(made.shape), case.name
        restated_records.add(type(operation.op))
    assert len(restated_records) >= 95
    assert all(map(forms, restated_records))
