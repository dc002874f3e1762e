"""From C, whatever a run finds to contradict the model is OP_FAILED, as on Android."""

import numpy as np
import pytest
from support.capi import CModel

import nnapy
from nnapy import OperandType, OperationCode, ResultCode

FLOATS, INTEGERS, BYTES = (
    OperandType.TENSOR_FLOAT32,
    OperandType.TENSOR_INT32,
    OperandType.TENSOR_QUANT8_ASYMM,
)
DEVICES = pytest.mark.parametrize("device", ["nnapy-cpu", "nnapi-reference"])


def constant(model, value):
    value = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else np.int32)
    kind = OperandType.INT32 if not value.ndim else FLOATS if value.dtype.kind == "f" else INTEGERS
    index = model.add_operand(kind, value.shape)
    model.set_operand_value(index, value.tobytes())
    return index


def applied(model, code, inputs, *declaration):
    output = model.add_operand(*declaration)
    model.add_operation(code, inputs, [output])
    return output


def assert_fails(client, execution, way="compute"):
    with pytest.raises(nnapy.Error) as failure:
        if way == "compute":
            client.call("Execution_compute", execution)
        client.call("Event_wait", client.get("Execution_startCompute", execution))
    assert failure.value.code == ResultCode.OP_FAILED


@DEVICES
@pytest.mark.parametrize("way", ["compute", "start"])
@pytest.mark.parametrize(("term", "temporary", "output"), [(2, 0, 0), (3, 4, 0), (3, 0, 4)])
def test_shapes_that_disagree_once_the_input_is_known(client, device, way, term, temporary, output):
    model = CModel(client)
    x = model.add_operand(FLOATS, [0])
    inputs = [x, constant(model, np.ones(term)), constant(model, 0)]
    total = applied(model, OperationCode.ADD, inputs, FLOATS, [temporary])
    model.identify_inputs_and_outputs([x], [applied(model, OperationCode.NEG, [total], FLOATS, [output])])
    value, room = np.ones(3, np.float32), np.zeros(4, np.float32)
    execution = client.execution(client.compile(model.finish(), device), [], [room])
    dimensions = client.ffi.new("uint32_t[]", [3])
    shape = client.ffi.new("ANeuralNetworksOperandType*", [FLOATS, 1, dimensions])
    client.call("Execution_setInput", execution, 0, shape, *client.buffer(value))
    assert_fails(client, execution, way)


@DEVICES
def test_an_index_out_of_range_in_a_repeated_execution(client, device):
    model = CModel(client)
    x = model.add_operand(INTEGERS, [1])
    y = applied(model, OperationCode.EMBEDDING_LOOKUP, [x, constant(model, np.eye(2))], FLOATS, [1, 2])
    model.identify_inputs_and_outputs([x], [y])
    index, room = np.int32([1]), np.zeros(2, np.float32)
    execution = client.execution(client.compile(model.finish(), device), [index], [room], reusable=True)
    client.call("Execution_compute", execution)
    index[0] = 2
    for _ in range(2):
        assert_fails(client, execution)


def rescaling(model, last_scale):
    x = model.add_operand(BYTES, [1, 2, 2, 1], 0.5)
    deep = applied(model, OperationCode.SPACE_TO_DEPTH, [x, constant(model, 2)], BYTES, [1, 1, 1, 4], 4.0)
    y = applied(model, OperationCode.RELU, [deep], BYTES, [1, 1, 1, 4], last_scale) if last_scale else deep
    model.identify_inputs_and_outputs([x], [y])
    return model.finish()


@DEVICES
def test_a_scale_that_must_be_kept(client, device):
    value, room = np.uint8([1, 2, 3, 200]), np.zeros(4, np.uint8)

    def execution(last_scale):
        return client.execution(
            client.compile(rescaling(CModel(client), last_scale), device), [value], [room]
        )

    assert_fails(client, execution(None))
    # A temporary takes its input's scale, and what follows is held to that.
    assert_fails(client, execution(4.0))
    client.call("Execution_compute", execution(0.5))
    np.testing.assert_array_equal(room, value)


def test_python_still_requantizes():
    (result,) = nnapy.Compilation(rescaling(nnapy.Model(), None)).run(
        [np.uint8([[[[8], [16]], [[24], [200]]]])]
    )
    assert result.ravel().tolist() == [1, 2, 3, 25]
