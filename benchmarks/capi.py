"""What the C API costs beside the Python one: on MobileNetV2, and on a trivial execution.

Usage: python benchmarks/capi.py (it needs a C compiler)
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import nnapy
from nnapy import OperandType, OperationCode
from nnapy.capi.build import build

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.capi import Client, CModel

DEVICE = "nnapy-cpu"
FLOATS = OperandType.TENSOR_FLOAT32
SAME, NO_ACTIVATION, RELU6 = 1, 0, 3
# For each block: expansion, channels and stride.
BLOCKS = [(1, 16, 1), (6, 24, 2), (6, 24, 1), (6, 32, 2), *[(6, 32, 1)] * 2, (6, 64, 2), *[(6, 64, 1)] * 3]
BLOCKS += [*[(6, 96, 1)] * 3, (6, 160, 2), *[(6, 160, 1)] * 2, (6, 320, 1)]
# The loops are in C, so that the times hold no call from Python.
LOOPS = """
#include <android/NeuralNetworks.h>
int reuse(ANeuralNetworksExecution* execution, int count) {
    int failed = 0;
    while (count--) failed |= ANeuralNetworksExecution_compute(execution);
    return failed;
}
int renew(ANeuralNetworksCompilation* compilation, void* x, size_t x_size, void* y, size_t y_size,
          int count) {
    int failed = 0;
    for (ANeuralNetworksExecution* execution; count--; ANeuralNetworksExecution_free(execution)) {
        failed |= ANeuralNetworksExecution_create(compilation, &execution);
        failed |= ANeuralNetworksExecution_setInput(execution, 0, NULL, x, x_size);
        failed |= ANeuralNetworksExecution_setOutput(execution, 0, NULL, y, y_size);
        failed |= ANeuralNetworksExecution_compute(execution);
    }
    return failed;
}
"""


def operation(model, code, tensors, integers, shape=()):
    """Adds it with an output of unknown shape by default, and returns that."""
    inputs = list(tensors)
    for integer in integers:
        inputs.append(model.add_operand(OperandType.INT32))
        model.set_operand_value(inputs[-1], np.int32(integer).tobytes())
    output = model.add_operand(FLOATS, shape)
    model.add_operation(code, inputs, [output])
    return output


def trivial(model):
    x = model.add_operand(FLOATS, [1])
    model.identify_inputs_and_outputs([x], [operation(model, OperationCode.NEG, [x], [], [1])])
    return model.finish()


def mobilenet_v2(model):
    chance = np.random.default_rng(0)

    def weights(shape, fan_in):
        index = model.add_operand(FLOATS, shape)
        model.set_operand_value(index, chance.normal(0, fan_in**-0.5, shape).astype(np.float32))
        return index

    def convolution(x, inputs, outputs, activation=RELU6, size=1, stride=1):
        tensors = [x, weights([outputs, size, size, inputs], size * size * inputs), weights([outputs], 10)]
        return operation(model, OperationCode.CONV_2D, tensors, [SAME, stride, stride, activation])

    image = model.add_operand(FLOATS, [1, 224, 224, 3])
    x, width = convolution(image, 3, 32, size=3, stride=2), 32
    for expansion, channels, stride in BLOCKS:
        hidden = width * expansion
        y = convolution(x, width, hidden) if expansion > 1 else x
        tensors = [y, weights([1, 3, 3, hidden], 9), weights([hidden], 10)]
        y = operation(model, OperationCode.DEPTHWISE_CONV_2D, tensors, [SAME, stride, stride, 1, RELU6])
        y = convolution(y, hidden, channels, NO_ACTIVATION)
        x = operation(model, OperationCode.ADD, [x, y], [NO_ACTIVATION]) if channels == width else y
        width = channels
    x = convolution(x, width, 1280)
    x = operation(model, OperationCode.AVERAGE_POOL_2D, [x], [SAME, 7, 7, 7, 7, NO_ACTIVATION])
    model.identify_inputs_and_outputs([image], [convolution(x, 1280, 1000, NO_ACTIVATION)])
    return model.finish()


def compare(client, loops, make, x, y, count):
    """Seconds a run: reusable in Python, reusable in C, and with a new execution each time in C."""
    expected = np.empty_like(y)
    python = nnapy.Execution(nnapy.Compilation(make(nnapy.Model()), DEVICE), [x], [expected], reusable=True)
    compilation = client.compile(make(CModel(client)), DEVICE)
    reuse = partial(loops.reuse, client.execution(compilation, [x], [y], reusable=True), count)
    renew = partial(loops.renew, compilation, *client.buffer(x), *client.buffer(y), count)
    python.compute()
    assert reuse() == renew() == 0
    np.testing.assert_array_equal(y, expected)
    turns = [(python.compute, count), (reuse, 1), (renew, 1)]
    times = [[timeit.timeit(call, number=number) for call, number in turns] for _ in range(31)]
    return [statistics.median(column) / count for column in zip(*times, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as prefix:
        library, client = build(prefix), Client(prefix)
        command = ["cc", "-shared", "-fPIC", f"-I{prefix}/include", "-o", f"{prefix}/loops.so"]
        subprocess.run([*command, "-xc", "-", "-xnone", library], input=LOOPS, text=True, check=True)
        client.ffi.cdef("int reuse(void*, int); int renew(void*, void*, size_t, void*, size_t, int);")
        loops = client.ffi.dlopen(f"{prefix}/loops.so")

    image = np.random.default_rng(1).random(224 * 224 * 3, np.float32)
    python, reused, renewed = compare(client, loops, mobilenet_v2, image, np.empty(1000, np.float32), 5)
    print(f"MobileNetV2, reusable execution in Python: {python * 1e3:.2f} ms")
    for label, seconds in (("reusable", reused), ("new", renewed)):
        more = seconds / python - 1
        print(f"MobileNetV2, {label} execution in C: {seconds * 1e3:.2f} ms, {more:+.1%} (aim: under 5%)")
    python, reused, renewed = compare(client, loops, trivial, image[:1], np.empty(1, np.float32), 1000)
    print(
        f"trivial reusable execution: {python * 1e6:.2f} µs in Python, {reused * 1e6:.2f} in C (aim: under 5)"
    )
    print(f"trivial new execution in C: {renewed * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
