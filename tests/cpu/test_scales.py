"""Scales that are far apart, as a converter gives a mask of -1e9, must not cost the small term its value."""

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, run
from support.single_op import graph_of

from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Operand, Quantization
from nnapy.ops import activation, arithmetic, conversion, joining, pooling, reduction, resize
from nnapy.ops.evaluate import evaluate, specialize

SHAPE = (1, 16, 16, 1)
# Each record, and what it gives for a first input of zeros and a second of `y`, if it takes one.
BINARY = {
    arithmetic.Add(): lambda y: y,
    arithmetic.Sub(): lambda y: -y,
    arithmetic.Maximum(): lambda y: np.maximum(y, 0),
    arithmetic.SquaredDifference(): np.square,
    arithmetic.Mul(): np.zeros_like,
    arithmetic.Prelu(): np.zeros_like,
    joining.Concatenation(axis=3): lambda y: np.concatenate([0 * y, y], 3),
}
UNARY = (
    *(conversion.QuantizeOp(), arithmetic.Abs(), activation.Relu(), activation.HardSwish()),
    *(activation.LeakyRelu(alpha=0.1), reduction.Mean(axes=(1, 2)), reduction.ReduceSum(axes=(1,))),
    *(pooling.AveragePool2D(window=(3, 3)), resize.ResizeBilinear(size=(23, 23))),
)


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("int8", "uint8", "int16")], ids=str)
@pytest.mark.parametrize("op", [*BINARY, *UNARY], ids=lambda op: op.name)
def test_an_input_of_a_huge_scale_at_its_zero_point(op, dtype):
    middle = 128 * (dtype.kind == "u")
    for scale, target in zip([4e6, 3e4, 5, 1e12], ALL_TARGETS[:1] * 3 + ALL_TARGETS[-1:], strict=True):
        huge = Operand.constant(
            np.full(SHAPE, middle + 127, dtype), Quantization.uniform(scale, middle + 127)
        )
        ramp = (np.arange(-128, 128) + middle).astype(dtype).reshape(SHAPE)
        inputs = [huge, Operand.constant(ramp, Quantization.uniform(0.02, middle))][: 1 + (op in BINARY)]
        out = Operand(dtype, None, Quantization.uniform(0.02, middle + 3))
        graph = graph_of(op, [x._replace(value=None) for x in inputs], [out])
        graph, values = specialize(graph._replace(inputs=tuple(range(len(inputs))))), [x.data for x in inputs]
        right = out.store(BINARY[op](inputs[1].real()) if op in BINARY else np.zeros(()))
        for (actual,) in (evaluate(graph, values), run(graph, values, Processor(target))):
            np.testing.assert_allclose(actual.astype(int), right.astype(int), atol=int(op in BINARY))
