"""Random one-operator models in 8 bits, with the scales that converters choose and some far from them."""

import numpy as np
from support.tflite.writer import Net, write

from nnapy.ops.evaluate import specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

SIGNED, BOTH = ("int8",), ("int8", "uint8")
# By name: the function that draws the model, and the types that LiteRT runs it in.
OPERATORS = {}


class Draw(Net):
    def __init__(self, name, dtype, seed):
        super().__init__()
        self.rng, self.dtype, self.values = np.random.default_rng([*name.encode(), seed]), dtype, []
        self.least = int(np.iinfo(dtype).min)
        self.has_whole_ranges = seed % 3 == 2
        OPERATORS[name][0](self, name.split()[0])
        self.content = write(self)

    def graph(self):
        return specialize(convert(read(self.content)).graph, [value.shape for value in self.values])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def near(self, scale, octaves=1.5):
        """Some are whole powers of two apart, which makes ties. Whole ranges over 255 make near ties."""
        power = self.rng.uniform(-octaves, octaves)
        if self.has_whole_ranges and scale > 1 / 256:
            return float(np.float32(np.ceil(scale * 2**power * 128) / 255))
        return float(np.float32(scale * 2 ** self.pick(power, power, round(power))))

    def zero(self):
        return self.least + self.pick(0, 128, int(self.rng.integers(256)), int(self.rng.integers(90, 160)))

    def noise(self, shape):
        return self.rng.integers(self.least, self.least + 256, shape).astype(self.dtype)

    def fed(self, shape, scale, zero=None):
        self.values.append(self.noise(shape))
        return self.input(shape, self.dtype, scale, self.zero() if zero is None else zero)

    def finish(self, name, inputs, scale, zero=None, dtype=None, **options):
        # XNNPACK takes the output's rank from the file.
        shape = [1] * len(self.tensors[self.inputs[0]].shape)
        out = self.tensor(shape, dtype or self.dtype, scale, self.zero() if zero is None else zero)
        self.outputs = [self.op(name, inputs, out, **options)]

    def activation(self):
        return {"fused_activation_function": self.pick(0, 0, 1, 2, 3)}


def operators(*names, types=BOTH):
    def register(draw):
        OPERATORS.update(dict.fromkeys(names, (draw, types)))

    return register


@operators("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
def _weighted(d, name):
    scale, channels, step = d.near(1 / 32), d.pick(19, 32, 70), d.pick(1, 2)
    shape, axis, options = (channels, 3, 3, 5), 0, {"stride_h": step, "stride_w": step}
    size = (1, 40, 41, 5)
    if name == "DEPTHWISE_CONV_2D":
        size, shape, axis = (1, 40, 41, channels), (1, 3, 3, channels), 3
        options["depth_multiplier"] = 1
    elif name == "FULLY_CONNECTED":
        size, shape, options = (1500, 45), (channels, 45), {}
    x, bias = d.fed(size, scale), d.rng.integers(-5000, 5000, channels, np.int32)
    scales = np.float32([d.near(1 / 256) for _ in range(channels if d.dtype == "int8" else 1)])
    if d.dtype == "int8":
        # A channel that training has all but switched off has tiny weights, and so a huge bias.
        scales[0], bias[0] = scales[0] / 2**14, d.pick(bias[0], bias[0] * 2**14)
    zero, axis = (0, axis) if d.dtype == "int8" else (int(d.rng.integers(100, 156)), 0)
    weights = d.constant(d.noise(shape).clip(min=d.least + 1), scale=scales, zero_point=zero, axis=axis)
    inputs = [x, weights, d.constant(bias, scale=np.float32(scale) * scales)]
    if name == "TRANSPOSE_CONV":
        inputs = [d.constant(np.int32([1, 40 * step, 41 * step, channels])), weights, x, inputs[2]]
    d.finish(name, inputs, d.near(2 * scale), **options, **d.activation())


@operators("BATCH_MATMUL", types=SIGNED)
def _matmul(d, name):
    inputs = [d.fed((3, 150, 40), d.near(1 / 32)), d.fed((3, 40, 170), d.near(1 / 32), d.pick(0, d.zero()))]
    d.finish(name, inputs, d.near(1))


def _binary(d, name, second):
    x, second = d.fed((1, 30, 31, 67), d.near(1 / 32)), d.near(second)
    if name == "PRELU" or d.pick(0, 0, 1):
        y = d.constant(d.noise(d.pick((67,), (67,), (1,))), scale=second, zero_point=d.zero())
    else:
        y = d.fed(d.pick((1, 30, 31, 67), (1, 1, 1, 67)), second)
    d.finish(name, [x, y], d.near(1 / 16), **{} if name == "PRELU" else d.activation())


operators("ADD", "SUB", "MUL")(lambda d, name: _binary(d, name, 1 / 32))
operators("ADD of a tiny term", "SUB of a tiny term")(lambda d, name: _binary(d, name, 2**-17))
operators("PRELU")(lambda d, name: _binary(d, name, 1 / 128))


@operators("SQUARED_DIFFERENCE", types=SIGNED)
def _squared_difference(d, name):
    d.finish(
        name, [d.fed(shape, d.near(1 / 32)) for shape in ((300, 200), (300, d.pick(1, 200)))], d.near(0.25)
    )


def _unary(d, name, scale, zero=None, **options):
    x = d.fed((256,), d.near(1 / 32, 3), d.least if name in ("RSQRT", "LOG") else None)
    d.values[0][:] = np.arange(256).astype(d.dtype)
    d.finish(name, [x], scale, zero, **options)


operators("HARD_SWISH", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "GELU")(
    lambda d, name: _unary(d, name, d.near(1 / 32))
)
operators("ABS", "ELU", "EXP", "LOG", "RSQRT", types=SIGNED)(lambda d, name: _unary(d, name, d.near(1 / 32)))
operators("LOGISTIC")(lambda d, name: _unary(d, name, 1 / 256, d.least))
operators("TANH")(lambda d, name: _unary(d, name, 1 / 128, d.least + 128))
operators("LEAKY_RELU")(lambda d, name: _unary(d, name, d.near(1 / 32), alpha=d.pick(0.2, 0.1, 0.01, 0.001)))
operators("QUANTIZE")(lambda d, name: _unary(d, name, d.near(1 / 32)))


@operators("QUANTIZE to the other sign")
def _change_of_sign(d, name):
    other = "uint8" if d.dtype == "int8" else "int8"
    _unary(d, name, d.near(1 / 32), d.zero() - d.least + int(np.iinfo(other).min), dtype=other)


@operators("QUANTIZE from float")
def _quantize(d, name):
    """Pixels scaled to [-1, 1] all lie a hair from a tie."""
    d.values.append(np.float32([np.arange(256) / 255 * 2 - 1, d.rng.uniform(-2, 2, 256)]))
    d.finish(name, [d.input((2, 256))], d.pick(2 / 255, 0.00784301, 0.0078432, d.near(1 / 128)))


@operators("CONCATENATION", types=("uint8",))
def _concatenation(d, name):
    d.finish(name, [d.fed((40, length), d.near(1 / 32)) for length in (30, 70)], d.near(1 / 32), axis=1)


@operators("MEAN", "SUM")
def _reduction(d, name):
    axes, scale, side = d.pick([1, 2], [1, 2], [3]), d.near(1 / 32), d.pick(2, 7, 14)
    x = d.fed((20, side, side, 160), scale)
    out = d.near(scale / 2 if name == "MEAN" else scale * 40)
    d.finish(name, [x, d.constant(np.int32(axes))], out, keep_dims=True)


@operators("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(d, name):
    scale, zero, side, step = d.near(1 / 32), d.zero(), d.pick(2, 2, 3, 4, 7, 70), d.pick(1, 2)
    options = {"filter_height": side, "filter_width": side, "stride_h": step, "stride_w": step}
    x = d.fed((1, side + 9, side + 10, 40), scale, zero)
    d.finish(name, [x], scale, zero, padding=d.pick(0, 1), **options, **d.activation())


@operators("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(d, name):
    scale, zero, size = d.near(1 / 32), d.zero(), d.pick((66, 90), d.rng.integers(5, 150, 2))
    flags = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    d.finish(name, [d.fed((1, 33, 45, 21), scale, zero), d.constant(np.int32(size))], scale, zero, **flags)


@operators("SOFTMAX")
def _softmax(d, name):
    x = d.fed(d.pick((20000, 2), (5000, 10), (2000, 131), (1, 1001)), d.near(1 / 16, 3))
    d.finish(name, [x], 1 / 256, d.least, beta=d.pick(1.0, 1.0, 0.3))


FORMS = [(name, dtype) for name, (_, types) in OPERATORS.items() for dtype in types]
