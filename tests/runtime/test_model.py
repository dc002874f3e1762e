"""NNAPI's index-based calls: what each accepts, and the code and message of each refusal."""

import pickle
import random

import numpy as np
import pytest

import nnapy
from nnapy import Model, OperationCode
from nnapy import OperandType as Type
from nnapy.graph import BadData, BadState
from nnapy.graph.errors import UnexpectedNull
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.evaluate import evaluate
from nnapy.ops.extension import Extension, ExtensionOp, ExtensionType
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES

F32 = Type.TENSOR_FLOAT32
PER_CHANNEL = Type.TENSOR_QUANT8_SYMM_PER_CHANNEL
EXTENSION = Extension("com.example.test", {0: ExtensionType(False, 8), 1: ExtensionType(True, 3)})


def add_any(model, type):
    info = OPERAND_TYPES[type]
    return model.add_operand(type, [1, 2, 3, 4] if info.is_tensor else [], 1.0 if info.zero_points else 0.0)


def addition(size=2):
    """Operand 3 = operand 0 + operand 1, with the activation 2. Operand 1 has no value yet."""
    model = Model()
    for type, dimensions in ((F32, [size]), (F32, [size]), (Type.INT32, []), (F32, [size])):
        model.add_operand(type, dimensions)
    model.set_operand_value(2, 0)
    model.add_operation(OperationCode.ADD, [0, 1, 2], [3])
    return model


def finished_addition():
    model = addition()
    model.identify_inputs_and_outputs([0, 1], [3])
    return model.finish()


def test_per_channel_parameters_are_kept():
    model = Model()
    weights = add_any(model, PER_CHANNEL)
    model.set_operand_symm_per_channel_quant_params(weights, 3, [1.0, 2.0, 3.0, 4.0])
    assert weights.operand.quantization == ((1.0, 2.0, 3.0, 4.0), (0, 0, 0, 0), 3)


@pytest.mark.parametrize("type", [type for type in Type if type != PER_CHANNEL], ids=lambda type: type.name)
def test_the_other_17_types_refuse_per_channel_parameters(type):
    model = Model()
    operand = add_any(model, type)
    with pytest.raises(BadData, match=f"operand 0.*not {type.name}") as caught:
        model.set_operand_symm_per_channel_quant_params(operand, 3, [1.0, 2.0, 3.0, 4.0])
    assert caught.value.code == nnapy.ResultCode.BAD_DATA
    assert len(Type) == 18


@pytest.mark.parametrize(
    ("dimension", "scales", "message"),
    [
        (7, [1.0] * 4, "below the rank, 4, not 7"),
        (-1, [1.0] * 4, "not -1"),
        (3, [1.0] * 3, "needs 4 scales, not 3"),
        (3, [1.0] * 10, "needs 4 scales, not 10"),
        (3, [1.0, 2.0, -3.0, 4.0], "positive, not -3.0"),
        (3, [1.0, 2.0, 0.0, 4.0], "positive, not 0.0"),
        (3, [1.0, 2.0, float("nan"), 4.0], "positive, not nan"),
        (3, None, "needs 4 scales, not 0"),
        (3, [], "needs 4 scales, not 0"),
    ],
)
def test_bad_per_channel_parameters(dimension, scales, message):
    model = Model()
    operand = add_any(model, PER_CHANNEL)
    with pytest.raises(BadData, match=message):
        model.set_operand_symm_per_channel_quant_params(operand, dimension, scales)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ((PER_CHANNEL, [4], 1.0, 0), "takes no scale"),
        ((PER_CHANNEL, [4], 0.0, 1), "takes no scale"),
        ((F32, [4], 0.5), "takes no scale"),
        ((Type.INT32, [1]), "is a scalar"),
        ((Type.MODEL, [1]), "is a scalar"),
        ((Type.TENSOR_QUANT8_ASYMM, [4]), "positive, not 0.0"),
        ((Type.TENSOR_QUANT8_ASYMM, [4], 1e-60), "positive"),
        ((Type.TENSOR_QUANT8_ASYMM, [4], "half"), "must be a number"),
        ((Type.TENSOR_QUANT8_ASYMM, [4], 1.0, 256), "0 to 255, not 256"),
        ((Type.TENSOR_QUANT8_ASYMM_SIGNED, [4], 1.0, 128), "-128 to 127, not 128"),
        ((Type.TENSOR_QUANT16_ASYMM, [4], 1.0, -1), "0 to 65535, not -1"),
        ((Type.TENSOR_QUANT8_SYMM, [4], 1.0, 1), "must be 0, not 1"),
        ((Type.TENSOR_QUANT16_SYMM, [4], 1.0, 1), "must be 0, not 1"),
        ((F32, [1 << 15, 0, 1 << 15]), "at most 4,294,967,295 bytes"),
        ((F32, [-1]), "cannot be -1"),
        ((F32, [1.5]), "must be an integer"),
        ((F32, 4), "must be a sequence"),
        ((F32, [1] * 17), "limit on rank"),
        ((16,), "not an operand type"),
        ((-1,), "no extension"),
    ],
)
def test_bad_operand_types(declaration, message):
    model = Model()
    with pytest.raises(BadData, match=f"operand 0.*{message}"):
        model.add_operand(*declaration)
    assert model.add_operand(F32) == 0


def test_zero_and_no_dimensions_mean_unknown():
    model = Model()
    assert model.add_operand(F32).operand.shape is None
    assert model.add_operand(F32, [0, 3, None]).operand.shape == (None, 3, None)
    assert model.add_operand(Type.FLOAT32).operand.shape == ()
    for index in (0, 1):
        with pytest.raises(BadData, match="fully known"):
            model.set_operand_value(index, bytes(12))


@pytest.mark.parametrize(("size", "seen"), [(32, 1), (33, 2)])
@pytest.mark.parametrize("wrap", [lambda array: array, memoryview])
def test_128_bytes_are_copied_at_once_and_more_at_finish(size, seen, wrap):
    model, value = addition(size), np.full(size, 1, np.float32)
    model.set_operand_value(1, wrap(value))
    value[:] = 2
    model.identify_inputs_and_outputs([0], [3])
    model.finish()
    value[:] = 3
    assert (model.graph.operands[1].value == seen).all()


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (1, bytes(7), "8 bytes, not 7"),
        (1, b"", "pass None"),
        (1, [1, 2, 3], r"shape \[2\], not \[3\]"),
        (1, [[1], [2, 3]], "rows differ"),
        (1, ["a", "b"], "type float32"),
        (1, [1e300, 0], "does not fit"),
        (2, 0.5, "type int32"),
        (2, 1 << 31, "does not fit"),
        (4, 0, "has 4 operands"),
        (-1, 0, "has 4 operands"),
    ],
)
def test_bad_values(index, value, message):
    with pytest.raises(BadData, match=message):
        addition().set_operand_value(index, value)


def test_an_oem_scalar_takes_any_length():
    model = Model()
    operand = model.add_operand(Type.OEM_SCALAR)
    model.set_operand_value(operand, bytes(range(20)))
    assert operand.operand.value.tobytes() == bytes(range(20))


@pytest.mark.parametrize("offset", [0, 4, 5])
def test_a_value_from_memory(offset):
    memory, model = nnapy.Memory(16), addition()
    memory.view(offset, 8)[:] = np.array([10, 20], np.float32).view(np.uint8)
    for place in ((9, 8), (17, 8), (0, 4)):
        with pytest.raises(BadData, match="operand 1"):
            model.set_operand_value_from_memory(1, memory, *place)
    with pytest.raises(UnexpectedNull):
        model.set_operand_value_from_memory(1, None)
    model.set_operand_value_from_memory(1, memory, offset)
    model.identify_inputs_and_outputs([0], [3])
    assert evaluate(model.finish().graph, [np.array([1, 2], np.float32)])[0].tolist() == [11, 22]


def test_a_value_from_a_model_needs_it_finished():
    model = Model()
    reference = model.add_operand(Type.MODEL)
    with pytest.raises(BadState, match="finished"):
        model.set_operand_value_from_model(reference, addition())
    with pytest.raises(BadData, match="has 1 operands"):
        model.set_operand_value_from_model(1, finished_addition())


def test_an_omitted_operand_reaches_the_record_as_none():
    model = Model()
    x, y = model.add_operand(F32, [1, 2]), model.add_operand(F32, [2, 1])
    permutation = model.add_operand(Type.TENSOR_INT32)
    model.set_operand_value(permutation, None)
    model.add_operation(OperationCode.TRANSPOSE, [x, permutation], [y])
    model.identify_inputs_and_outputs([x], [y])
    assert model.finish().graph.operations[0].op.permutation is None


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (2, 999, "activation code.*not 999"),
        (2, None, "activation cannot be omitted"),
        (1, None, r"\(y\) cannot be omitted"),
    ],
)
def test_a_bad_parameter_fails_only_when_it_runs(index, value, message):
    model = addition()
    model.set_operand_value(1, [1, 2])
    model.set_operand_value(index, value)
    model.identify_inputs_and_outputs([0], [3])
    compilation = nnapy.Compilation(model.finish())
    with pytest.raises(BadData, match=f"ADD.*{message}"):
        compilation.run([np.zeros(2, np.float32)])


def test_a_parameter_may_be_a_model_input():
    model = Model()
    x, activation, y = model.add_operand(F32, [2]), model.add_operand(Type.INT32), model.add_operand(F32, [2])
    model.add_operation(OperationCode.ADD, [x, x, activation], [y])
    model.identify_inputs_and_outputs([x, activation], [y])
    graph = pickle.loads(pickle.dumps(model.finish().graph))
    assert isinstance(graph.operations[0].op, Deferred)
    assert evaluate(graph, [np.array([-1, 4], np.float32), np.array(3, np.int32)])[0].tolist() == [0, 6]


def test_a_required_input_that_is_omitted_at_run_time_is_named():
    with pytest.raises(BadData, match=r"ADD.*omitted"):
        nnapy.Compilation(finished_addition()).run([np.zeros(2, np.float32), None])


@pytest.mark.parametrize("computed", [False, True])
def test_the_pad_value_is_a_stored_value(computed):
    model = Model()
    x, y = (model.add_operand(Type.TENSOR_QUANT8_ASYMM, [size], 0.5, 10) for size in (1, 2))
    paddings, value = model.constant([[1, 0]]), model.add_operand(Type.INT32)
    if not computed:
        model.set_operand_value(value, 200)
    model.add_operation(OperationCode.PAD_V2, [x, paddings, value], [y])
    model.identify_inputs_and_outputs([x, value][: 1 + computed], [y])
    inputs = [np.array([7], np.uint8), np.array(200, np.int32)][: 1 + computed]
    assert evaluate(model.finish().graph, inputs)[0].tolist() == [200, 7]
    assert model.by_added_operation([False, True][-1 - computed :]) == [not computed]


@pytest.mark.parametrize(
    ("code", "inputs", "outputs", "message"),
    [
        (
            OperationCode.ADD,
            [0, 1],
            [3],
            r"operation 1 \(ADD\): it takes 3 inputs and 1 outputs, not 2 and 1",
        ),
        (OperationCode.ADD, [0, 2, 2], [3], r"input 1 \(y\) must be TENSOR_FLOAT32, not INT32"),
        (OperationCode.ADD, [0, 1, 1], [3], r"input 2 \(activation\) must be INT32, not TENSOR_FLOAT32"),
        (OperationCode.ADD, [0, 1, 2], [2], "output 0 .* must be TENSOR_FLOAT32, not INT32"),
        (OperationCode.ADD, [0, 9, 2], [3], "input 1 is operand 9, but the model has 4 operands"),
        (OperationCode.CONV_2D, [0, 1, 1, 2, 2, 2, 2], [3], "input 0 must have rank 4, not 1"),
        (106, [0], [3], "no such operation"),
        (-1, [0], [3], "no extension"),
    ],
)
def test_bad_operations(code, inputs, outputs, message):
    with pytest.raises(BadData, match=message):
        addition().add_operation(code, inputs, outputs)


@pytest.mark.parametrize(("inputs", "outputs"), [([0, 0], [3]), ([0, 1], [1]), ([0, 2], [3]), ([0], [4])])
def test_bad_inputs_and_outputs_change_nothing(inputs, outputs):
    model = addition()
    with pytest.raises(BadData):
        model.identify_inputs_and_outputs(inputs, outputs)
    model.identify_inputs_and_outputs([0, 1], [3])
    assert model.finish().graph.inputs == (0, 1)


def add_cycle(model):
    first, second = model.add_operand(F32), model.add_operand(F32)
    model.add_operation(OperationCode.RELU, [first], [second])
    model.add_operation(OperationCode.RELU, [second], [first])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (add_cycle, r"operation 1 \(RELU\) depends on a cycle"),
        (lambda model: model.add_operand(F32), "operand 4 is a temporary that no operation writes"),
        (lambda model: model.add_operation(OperationCode.RELU, [0], [3]), "written by operation 0"),
        (lambda model: model.add_operation(OperationCode.RELU, [0], [1]), "which is a model input"),
        (lambda model: model.set_operand_value(1, [1, 2]), "listed as a model input, but is a constant"),
        (lambda model: model.identify_inputs_and_outputs([], []), "left off"),
        (lambda model: model.add_operand(Type.MODEL), "MODEL operands"),
        (lambda model: model.add_operand(PER_CHANNEL, [2]), "no scales"),
        (lambda model: model.add_operand(Type.TENSOR_INT32, [2], 1.0, 5), "zero point of 0"),
    ],
)
def test_a_failed_finish_is_final(spoil, message):
    model = addition()
    model.identify_inputs_and_outputs([0, 1], [3])
    spoil(model)
    with pytest.raises(BadData, match=message):
        model.finish()
    for call in (model.finish, lambda: model.graph, lambda: model.add_operand(F32)):
        with pytest.raises(BadState, match=message):
            call()


def test_an_empty_model_is_invalid():
    with pytest.raises(BadData, match="at least one operation"):
        Model().finish()


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.add_operand(F32),
        lambda model: model.set_operand_value(0, None),
        lambda model: model.set_operand_value_from_memory(0, nnapy.Memory(8)),
        lambda model: model.set_operand_value_from_model(0, finished_addition()),
        lambda model: model.set_operand_symm_per_channel_quant_params(0, 0, [1.0]),
        lambda model: model.set_operand_extension_data(0, None),
        lambda model: model.add_operation(OperationCode.RELU, [0], [3]),
        lambda model: model.identify_inputs_and_outputs([], []),
        lambda model: model.relax_computation_float32_to_float16(),
        lambda model: model.finish(),
        lambda model: model.relu([1.0]),
        lambda model: model.constant([1.0]),
    ],
)
def test_a_finished_model_cannot_change(call):
    with pytest.raises(BadState, match="finished"):
        call(finished_addition())


@pytest.mark.parametrize("seed", range(20))
def test_finish_sorts_the_operations(seed):
    rng, model, count = random.Random(seed), Model(), 30
    values, expected = [model.add_operand(F32, [1]) for _ in range(count + 1)], [1.0]
    activation, steps = model.constant(0, Type.INT32), []
    for step in range(1, count + 1):
        first, second = rng.randrange(step), rng.randrange(step)
        expected.append(expected[first] + expected[second])
        steps.append(([values[first], values[second], activation], [values[step]]))
    rng.shuffle(steps)
    for inputs, outputs in steps:
        model.add_operation(OperationCode.ADD, inputs, outputs)
    model.identify_inputs_and_outputs(values[:1], values[1:])
    graph = model.finish().graph
    assert [output.item() for output in evaluate(graph, [np.ones(1, np.float32)])] == expected[1:]
    assert [list(operation.outputs) for operation in graph.operations] == [steps[i][1] for i in model.order]


def test_extension_operands_and_operations():
    model = Model(extensions=[EXTENSION])
    scalar, tensor, unknown = (model.get_extension_operand_type(EXTENSION.name, type) for type in range(3))
    parameter, x, y = model.add_operand(scalar), model.add_operand(tensor, [2]), model.add_operand(F32, [2])
    for declaration in ((unknown,), (scalar, [1]), (tensor, [1], 1.0), (tensor, [1 << 31])):
        with pytest.raises(BadData):
            model.add_operand(*declaration)
    with pytest.raises(BadData, match="8 bytes, not 4"):
        model.set_operand_value(parameter, bytes(4))
    with pytest.raises(BadData, match="only extension types"):
        model.set_operand_extension_data(y, b"scale")
    with pytest.raises(BadData, match="no extension"):
        model.add_operation(model.get_extension_operation_type("com.example.other", 5), [x], [y])
    model.set_operand_value(parameter, np.int64(42))
    model.set_operand_extension_data(x, b"scale")
    model.add_operation(model.get_extension_operation_type(EXTENSION.name, 5), [x, parameter], [y])
    model.identify_inputs_and_outputs([x], [y])
    graph = model.finish().graph
    assert graph.operations[0].op == ExtensionOp(extension=EXTENSION.name, code=5, output_count=1)
    assert (graph.operands[x].code, graph.operands[x].nbytes, graph.operands[x].extension_data) == (
        tensor,
        6,
        b"scale",
    )
    assert graph.operands[parameter].value.tobytes() == (42).to_bytes(8, "little")


def test_the_oem_operation_takes_any_operands_but_no_device_of_ours_runs_it():
    model = Model()
    x, y = model.add_operand(Type.TENSOR_OEM_BYTE, [3]), model.add_operand(F32, [1])
    model.add_operation(OperationCode.OEM_OPERATION, [x], [y])
    model.identify_inputs_and_outputs([x], [y])
    with pytest.raises(BadData, match="oem"):
        nnapy.Compilation(model.finish())
