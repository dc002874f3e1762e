"""A driver for an accelerator that does one thing: it multiplies 8-bit matrices by weights that it holds.

The driver turns convolutions and fully connected layers into such products. `MatrixUnit` simulates the
hardware, and is the one class that a real device would replace.
"""

import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnapy import FeatureLevel
from nnapy.hal import Driver, Overhead, Performance, PreparedModel, Status
from nnapy.ops.attributes import activate, window_geometry
from nnapy.ops.convolution import Conv2D
from nnapy.ops.evaluate import specialize
from nnapy.ops.linear import FullyConnected


class MatrixUnit:
    def __init__(self, weights):
        # float64 holds sums of 8-bit products exactly.
        self.weights = weights.astype(np.float64)

    def multiply(self, rows):
        return rows.astype(np.float64) @ self.weights


class Layer:
    """One operation, with its weights loaded into the unit."""

    def __init__(self, graph, operation):
        self.op, self.source, (self.target,) = operation.op, operation.inputs[0], operation.outputs
        x, weights, bias = graph.inputs_of(operation)
        self.output, self.zero_point = graph.operands[self.target], x.quantization.zero_point
        self.window = weights.dims[1:3]
        matrix = weights.data.reshape(len(weights.data), -1).T.astype(np.int16)
        self.unit = MatrixUnit(matrix - weights.quantization.zero_points)
        self.bias = 0 if bias is None else bias.data
        self.scales = x.quantization.scale * np.array(weights.quantization.scales)

    def __call__(self, stored, shape):
        x = stored.astype(np.int16) - self.zero_point
        if isinstance(self.op, Conv2D):
            x = self.patches(x)
        sums = self.unit.multiply(x.reshape(-1, len(self.unit.weights))) + self.bias
        return self.output.store(activate(self.op.activation, sums * self.scales)).reshape(shape)

    def patches(self, x):
        """What each position of the window sees, as [batch, y, x, window y, window x, channel]."""
        op = self.op
        _, margins = window_geometry(x.shape[1:3], self.window, op.stride, op.dilation, op.padding)
        padded = np.pad(x, ((0, 0), *margins, (0, 0)))
        windows = sliding_window_view(padded, self.window, axis=(1, 2))
        return windows[:, :: op.stride[0], :: op.stride[1]].transpose(0, 1, 2, 4, 5, 3)


class MatrixModel(PreparedModel):
    def __init__(self, graph):
        self.graph = graph
        self.layers = [Layer(graph, operation) for operation in graph.operations]

    def run(self, inputs, deadline=None):
        # Checks the inputs' shapes, and works out the others from them.
        operands = specialize(self.graph, [x.shape for x in inputs]).operands
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for layer in self.layers:
            if deadline is not None and time.monotonic_ns() > deadline:
                raise Status.MISSED_DEADLINE_TRANSIENT.error()
            values[layer.target] = layer(values[layer.source], operands[layer.target].dims)
        return [values[index] for index in self.graph.outputs]


class MatrixDriver(Driver):
    name = "example-matrix"
    version = "1.0"
    feature_level = FeatureLevel.LEVEL_4
    # The figures of the imagined hardware. The simulation is in fact slower than nnapy-cpu.
    performance = Performance(time=0.002, power=0.001)
    overhead = Overhead(per_call=5e-6, per_byte=0.02e-9)

    def supports(self, graph):
        return [refusal(operation.op, graph.inputs_of(operation)) for operation in graph.operations]

    def prepare(self, graph, options):
        return MatrixModel(graph)


def refusal(op, inputs):
    """Why the unit cannot run this operation, or None if it can."""
    if type(op) not in (Conv2D, FullyConnected):
        return "it runs only CONV_2D and FULLY_CONNECTED, with constant attributes"
    x, weights, bias = inputs
    if x.dtype not in (np.uint8, np.int8):
        return f"it has no {x.dtype} arithmetic"
    if x.value is not None or weights.value is None or (bias is not None and bias.value is None):
        return "it needs a computed input, and constant weights and bias"
    if isinstance(op, Conv2D) and (op.layout != "NHWC" or op.dilation != (1, 1)):
        return "it convolves only NHWC images, with no dilation"
    return None
