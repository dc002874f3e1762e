"""Each family of kernels beside LiteRT, at a small and a large size, as a Markdown table.

    python benchmarks/families.py [WORD ...] [--threads N] [--seconds S]

Only the rows that hold every WORD are run. A time is the median of `invoke()`, and a ratio above 1 is a win.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

from nnapy.tflite import Interpreter

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.tflite.cases import PROBABILITY, RELU6, TANH, i32
from support.tflite.forms import Bias, Case, Real, State, Weights, build
from support.tflite.oracle import litert
from support.tflite.writer import Net, write

ROUNDS = 5
# Long enough for the worker threads of the other engine to stop spinning.
SETTLE_SECONDS = 0.03
FLOAT, INT8, WEIGHTED = ("float32",), ("float32", "int8"), ("float32", "int8", "int16", "dynamic")


def single(name, *inputs, out="real", **options):
    """A function from a form to the subgraph and its inputs."""
    return lambda form: build(Case(name, inputs, (out,), (), options, 0), form)


def strides(step):
    return {"stride_h": step, "stride_w": step}


def image(side, channels):
    return Real((1, side, side, channels))


def conv(side, channels, window=3, groups=1):
    weights = Weights((channels, window, window, channels // groups), 0)
    return single("CONV_2D", image(side, channels), weights, Bias(channels), **strides(1))


def depthwise(side, channels):
    inputs = image(side, channels), Weights((1, 3, 3, channels), 3), Bias(channels)
    options = {"depth_multiplier": 1, "fused_activation_function": RELU6}
    return single("DEPTHWISE_CONV_2D", *inputs, **options, **strides(1))


def transposed_conv(side, channels):
    shape, weights = i32(1, 2 * side, 2 * side, channels // 2), Weights((channels // 2, 3, 3, channels), 0)
    return single("TRANSPOSE_CONV", shape, weights, image(side, channels), Bias(channels // 2), **strides(2))


def fully_connected(batch, units):
    inputs = Real((batch, units)), Weights((units, units), 0), Bias(units)
    return single("FULLY_CONNECTED", *inputs, asymmetric_quantize_inputs=True)


def batch_matmul(heads, length, depth):
    return single("BATCH_MATMUL", *[Real((heads, length, depth))] * 2, adj_y=True)


def pool(name, side, channels):
    return single(name, image(side, channels), out="kept", filter_height=3, filter_width=3, **strides(2))


def resize(name, side, channels):
    return single(name, image(side, channels), i32(2 * side, 2 * side), out="kept", half_pixel_centers=True)


def lstm(steps, units):
    weights, state = [Weights((units, units))] * 8, State((1, units))
    inputs = Real((1, steps, units)), *weights, *[None] * 3, *[Bias(units)] * 4, None, None, state, state
    return single("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, fused_activation_function=TANH)


def layer_norm(rows, width):
    """In the operators that the converter writes for it."""

    def made(form):
        net, whole, each = Net(), (rows, width), (rows, 1)
        x, gain, shift = np.split(
            np.random.default_rng(0).normal(size=(rows + 2, width)).astype(form), [-2, -1]
        )
        given, axis = net.input(whole), net.constant(i32(1))
        mean = net.op("MEAN", [given, axis], net.tensor(each), keep_dims=True)
        squares = net.op("SQUARED_DIFFERENCE", [given, mean], net.tensor(whole))
        variance = net.op("MEAN", [squares, axis], net.tensor(each), keep_dims=True)
        padded = net.op("ADD", [variance, net.constant(np.float32([1e-3]))], net.tensor(each))
        inverse = net.op("RSQRT", [padded], net.tensor(each))
        result = given
        for name, other in (
            ("SUB", mean),
            ("MUL", inverse),
            ("MUL", net.constant(gain)),
            ("ADD", net.constant(shift)),
        ):
            result = net.op(name, [result, other], net.tensor(whole))
        net.outputs = [result]
        return net, [x]

    return made


def softmax(*shape):
    return single("SOFTMAX", Real(shape), out=PROBABILITY, beta=1.0)


def transpose(shape, order):
    return single("TRANSPOSE", Real(shape), i32(*order), out="kept")


def reduce(name, shape, axes):
    return single(name, Real(shape), i32(*axes), out="kept" if name == "REDUCE_MAX" else "real")


SMALL_IMAGE, LARGE_IMAGE = (1, 14, 14, 32), (1, 112, 112, 64)
# The forms, the small case and the large one.
FAMILIES = {
    "convolution 3×3": (WEIGHTED, conv(14, 16), conv(56, 64)),
    "convolution 1×1": (WEIGHTED, conv(14, 32, window=1), conv(56, 128, window=1)),
    "depthwise convolution": (WEIGHTED, depthwise(14, 32), depthwise(56, 144)),
    "grouped convolution": (INT8, conv(14, 32, groups=4), conv(56, 128, groups=32)),
    "transposed convolution": (WEIGHTED[:3], transposed_conv(8, 32), transposed_conv(32, 128)),
    "fully connected, batch 1": (WEIGHTED, fully_connected(1, 128), fully_connected(1, 1536)),
    "fully connected, batch 64": (WEIGHTED, fully_connected(64, 128), fully_connected(64, 1024)),
    "batch matmul": (WEIGHTED[:3], batch_matmul(4, 32, 16), batch_matmul(12, 197, 64)),
    "softmax": (INT8, softmax(1, 1001), softmax(12, 197, 197)),
    "layer norm": (FLOAT, layer_norm(16, 128), layer_norm(384, 768)),
    "max pool": (INT8, pool("MAX_POOL_2D", 14, 32), pool("MAX_POOL_2D", 112, 64)),
    "average pool": (INT8, pool("AVERAGE_POOL_2D", 14, 32), pool("AVERAGE_POOL_2D", 112, 64)),
    "bilinear resize": (INT8, resize("RESIZE_BILINEAR", 8, 21), resize("RESIZE_BILINEAR", 64, 64)),
    "nearest resize": (
        INT8,
        resize("RESIZE_NEAREST_NEIGHBOR", 8, 21),
        resize("RESIZE_NEAREST_NEIGHBOR", 64, 64),
    ),
    "transpose to NCHW": (INT8, transpose(SMALL_IMAGE, (0, 3, 1, 2)), transpose(LARGE_IMAGE, (0, 3, 1, 2))),
    "transpose of heads": (INT8, transpose((32, 4, 16), (1, 0, 2)), transpose((384, 12, 64), (1, 0, 2))),
    "mean of an image": (INT8, reduce("MEAN", SMALL_IMAGE, (1, 2)), reduce("MEAN", LARGE_IMAGE, (1, 2))),
    "sum of rows": (INT8, reduce("SUM", (32, 100), (1,)), reduce("SUM", (1000, 768), (1,))),
    "maximum of rows": (INT8, reduce("REDUCE_MAX", (32, 100), (1,)), reduce("REDUCE_MAX", (1000, 768), (1,))),
    "LSTM": (("float32", "dynamic"), lstm(10, 32), lstm(50, 256)),
}


def with_output_shapes(net, values):
    """The file as a converter would write it, so that LiteRT's delegate sees every shape."""
    for index, result in zip(net.outputs, litert(write(net))(*values), strict=True):
        net.tensors[index].shape = list(result.shape)
    return write(net)


def ready(engine, content, values, threads):
    interpreter = engine(model_content=content, num_threads=threads)
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), values, strict=True):
        interpreter.set_tensor(detail["index"], value)
    return interpreter.invoke


def medians(calls, seconds, settle):
    """The engines take turns, so that a busy spell falls on both."""
    times = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(settle)
            call()
            now = time.perf_counter()
            end = now + seconds / ROUNDS
            while now <= end:
                began = time.perf_counter()
                call()
                now = time.perf_counter()
                taken.append(now - began)
    return map(statistics.median, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each engine, in each row")
    options = parser.parse_args()
    rows = [
        ((name, form, size), make)
        for name, (forms, *makers) in FAMILIES.items()
        for form in forms
        for size, make in zip(("small", "large"), makers, strict=True)
        if all(word.lower() in f"{name} {form} {size}".lower() for word in options.words)
    ]
    if not rows:
        parser.error(f"no row holds {options.words}; the families are {', '.join(FAMILIES)}")
    print("| Family | Form | Size | nnapy (µs) | LiteRT (µs) | Ratio |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    ratios = []
    for (name, form, size), make in rows:
        net, values = make(form)
        content = with_output_shapes(net, values)
        calls = [ready(engine, content, values, options.threads) for engine in (Interpreter, LiteRT)]
        ours, theirs = medians(calls, options.seconds, SETTLE_SECONDS * (options.threads > 1))
        ratios.append(theirs / ours)
        print(
            f"| {name} | {form} | {size} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {ratios[-1]:.2f} |",
            flush=True,
        )
    behind = sum(ratio < 1 for ratio in ratios)
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}; behind in {behind} of {len(ratios)} rows."
    )


if __name__ == "__main__":
    main()
