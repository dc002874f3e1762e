"""Inputs on which other runtimes have failed, run on every device that takes them."""

import numpy as np
import pytest
from support.single_op import tensor, zeros

from nnapy.graph import GraphBuilder, OperandType
from nnapy.ops.arithmetic import Pow
from nnapy.ops.convolution import Conv2D
from nnapy.ops.normalization import Softmax
from nnapy.ops.padding import Pad
from nnapy.ops.reduction import Mean
from nnapy.ops.registry import OperationCode
from nnapy.ops.resize import ResizeBilinear
from nnapy.ops.shaping import Reshape
from nnapy.runtime import Compilation, Model, devices


def image(rows):
    return tensor(np.array(rows)[None, :, :, None])


ONES = image(np.ones((3, 3)))
# The input, and then each step: an operation, its constants and its result.
CHAINS = {
    "softmax on an inner axis": (zeros(1, 4, 1, 1), (Softmax(axis=1), [], image([[0.25]] * 4))),
    "softmax on the last axis": (zeros(1, 4, 1, 1), (Softmax(), [], image([[1]] * 4))),
    "width and height": (
        image([[1, 2], [3, 4]]),
        (ResizeBilinear(size=(2, 4)), [], image([[1, 1.5, 2, 2], [3, 3.5, 4, 4]])),
    ),
    "padding before a convolution": (
        image(np.ones((4, 4))),
        (Pad(paddings=((0, 0), (0, 1), (0, 1), (0, 0))), [], image([[1, 1, 1, 1, 0]] * 4 + [[0] * 5])),
        (Conv2D(stride=(2, 2)), [ONES, zeros(1)], image([[9, 6], [6, 4]])),
    ),
    "dilation": (
        image(np.arange(25).reshape(5, 5)),
        (Conv2D(dilation=(2, 2)), [ONES, zeros(1)], image([[108]])),
    ),
    "rank 0": (tensor([1, 2, 3]), (Pow(), [tensor(3)], tensor([1, 8, 27]))),
    "rank 5": (
        tensor(np.arange(12).reshape(1, 2, 1, 2, 3)),
        (Reshape(shape=(4, 3)), [], tensor(np.arange(12).reshape(4, 3))),
    ),
    "unequal scales": (
        tensor([2, 4, 6, 8], "int8", 0.5),
        (Mean(axes=(0,), keep_dims=True), [], tensor([0], "int8", 0.25, -10)),
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_every_device_gives_the_answer(name):
    x, *steps = CHAINS[name]
    builder = GraphBuilder()
    first = last = builder.add(x._replace(value=None))
    for op, constants, result in steps:
        last = builder.apply(op, [last, *map(builder.add, constants)], result._replace(value=None))
    graph = builder.build([first], [last])
    able = [device for device in devices() if device.beyond_nnapi and not any(device.supports(graph))]
    assert "nnapi-reference" in [device.name for device in able]
    for device in able:
        (actual,) = Compilation(graph, devices=[device]).run([x.data])
        np.testing.assert_allclose(actual, result.data, rtol=1e-6, strict=True, err_msg=device.name)


def test_nnapi_gives_the_width_before_the_height():
    model = Model()
    x = model.input([1, 2, 2, 1])
    width, height = (model.add_operand(OperandType.INT32) for _ in range(2))
    model.set_operand_value(width, 4)
    model.set_operand_value(height, 2)
    resized = model.add_operand(OperandType.TENSOR_FLOAT32)
    model.add_operation(OperationCode.RESIZE_BILINEAR, [x, width, height], [resized])
    model.output(resized)
    assert model.finish().graph.operations[0].op == ResizeBilinear(size=(2, 4))
