"""The families of operations that random graphs are made of. Each proposes a call of Model's short form."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, Operand, Quantization, Shape
from nnapy.runtime.model import Model

# Lengths around the widths of vectors and tiles, where kernels have their edge cases.
LENGTHS = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 65)
_ACTIVATIONS = ("none", "none", "none", "relu", "relu1", "relu6")


class Proposal(NamedTuple):
    """An argument is a tensor of the graph, or else a new constant or input. It need not be valid."""

    method: str
    arguments: Sequence[Operand]
    attributes: dict[str, Any] = {}


class Dice(random.Random):
    """Random choices of the things that operations take. `tensors` are the graph's so far."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.tensors: list[Operand] = []

    def odds(self, probability: float) -> bool:
        return self.random() < probability

    def axis(self, x: Operand) -> int:
        return self.randrange(-x.rank, x.rank)

    def axes(self, x: Operand) -> list[int]:
        return self.sample(range(x.rank), self.randint(1, x.rank))

    def pair(self, *choices: int) -> tuple[int, int]:
        first = self.choice(choices)
        return first, first if self.odds(0.6) else self.choice(choices)

    def quantization(self, real: Array, dtype: np.dtype[Any]) -> Quantization:
        """One that covers about the range of `real`, and sometimes saturates."""
        low, high = real.min(initial=0), real.max(initial=0)
        scale = max(high - low, 1e-2) / 255 * self.uniform(0.8, 1.3)
        return Quantization.uniform(scale, np.iinfo(dtype).min + min(round(-low / scale), 255))

    def tensor(self, dtype: np.dtype[Any], shape: Sequence[int], spread: float = 1.0) -> Operand:
        real = self.numbers.normal(self.uniform(-0.3, 0.3) * spread, spread, shape)
        operand = Operand(dtype, real.shape, self.quantization(real, dtype) if dtype.kind in "iu" else None)
        return operand.holding(operand.store(real))

    def partner(self, x: Operand, broadcast: bool = True) -> Operand:
        """A tensor to combine with `x`: by preference an earlier one, so that branches meet again."""
        earlier = [each for each in self.tensors if (each.dtype, each.shape) == (x.dtype, x.shape)]
        if self.odds(0.6 if len(earlier) > 1 else 0.1):
            return self.choice(earlier)
        if not broadcast or self.odds(0.3):
            return self.tensor(x.dtype, x.dims)
        shape = [self.choice((1, n if n > 1 else self.choice((1, 3)))) for n in x.dims]
        return self.tensor(x.dtype, shape[self.randrange(x.rank) :])

    def weights(self, x: Operand, shape: Shape, axis: int, per_channel: bool = True) -> list[Operand]:
        """Weights whose output channels are along `axis`, and their bias."""
        weights = self.tensor(x.dtype, shape, math.sqrt(shape[axis] / math.prod(shape)))
        if x.quantization is None or weights.quantization is None:
            return [weights, self.tensor(x.dtype, [shape[axis]])]
        scale = weights.quantization.scale
        if per_channel and self.odds(0.5):
            scales = (scale * self.numbers.uniform(0.3, 1.5, shape[axis])).astype(np.float32).tolist()
            stored = self.numbers.integers(-127, 128, shape, np.int8)
            weights = Operand.constant(stored, Quantization(tuple(scales), (0,) * shape[axis], axis))
        bias = self.numbers.normal(0, 0.5 / (scale * x.quantization.scale), shape[axis])
        return [weights, Operand.constant(bias.astype(np.int32))]

    def window(self) -> dict[str, Any]:
        padding = self.choice(("same", "same", "valid", (self.pair(0, 1), self.pair(0, 1, 2))))
        return {"padding": padding, "stride": self.pair(1, 1, 2, 3), "activation": self.choice(_ACTIVATIONS)}

    def layout(self, x: Operand) -> tuple[str, int]:
        """A layout, and the channels that `x` has in it."""
        return ("NCHW", x.dims[1 % x.rank]) if self.odds(0.15) else ("NHWC", x.dims[-1])


def _unary(dice: Dice, x: Operand) -> Proposal:
    names = ("abs", "neg", "exp", "log", "sqrt", "rsqrt", "sin", "floor", "elu")
    return Proposal(dice.choice(names), [x])


def _activation(dice: Dice, x: Operand) -> Proposal:
    return Proposal(dice.choice(("relu", "relu1", "relu6", "hard_swish", "logistic", "tanh")), [x])


def _binary(dice: Dice, x: Operand) -> Proposal:
    operands = dice.sample([x, dice.partner(x)], 2)
    if dice.odds(0.3):
        return Proposal(dice.choice(("maximum", "minimum", "prelu", "pow")), operands)
    name = dice.choice(("add", "add", "sub", "mul", "mul", "div"))
    return Proposal(name, operands, {"activation": dice.choice(_ACTIVATIONS)})


def _logic(dice: Dice, x: Operand) -> Proposal:
    masks = [each for each in dice.tensors if each.dtype == np.bool_ and each.shape == x.shape]
    if not masks:
        names = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
        return Proposal(dice.choice(names), [x, dice.partner(x)])
    if dice.odds(0.3):
        return Proposal(dice.choice(("logical_and", "logical_or")), dice.choices(masks, k=2))
    return Proposal("select", [dice.choice(masks), x, dice.partner(x, broadcast=False)])


def _conversion(dice: Dice, x: Operand) -> Proposal:
    floats, bytes_ = (np.float32, np.float16), (np.uint8, np.int8)
    name, types = (
        ("dequantize", floats) if x.quantization else dice.choice((("cast", floats), ("quantize", bytes_)))
    )
    return Proposal(name, [x], {"output_type": dice.choice(types)})


def _convolution(dice: Dice, x: Operand) -> Proposal:
    (layout, channels), kernel = dice.layout(x), dice.pair(1, 1, 2, 3, 3, 5)
    attributes, filters = dice.window() | {"layout": layout}, dice.choice(LENGTHS)
    name = dice.choice(("conv_2d", "depthwise_conv_2d") * 2 + ("grouped_conv_2d", "transpose_conv_2d"))
    shape, axis = (filters, *kernel, channels), 0
    if name == "depthwise_conv_2d":
        shape, axis = (1, *kernel, channels * dice.choice((1, 1, 1, 2, 3))), 3
    elif name == "grouped_conv_2d":
        groups = attributes["groups"] = dice.choice([n for n in range(1, channels + 1) if channels % n == 0])
        shape = (groups * dice.randint(1, 5), *kernel, channels // groups)
    if name in ("conv_2d", "depthwise_conv_2d"):
        attributes["dilation"] = dice.pair(1, 1, 1, 2, 3)
    return Proposal(name, [x, *dice.weights(x, shape, axis)], attributes)


def _product(dice: Dice, x: Operand) -> Proposal:
    units = dice.choice(LENGTHS)
    if dice.odds(0.6):
        depth = math.prod(x.dims[dice.randrange(x.rank) :])
        weights = dice.weights(x, (units, depth), 0, per_channel=False)
        return Proposal("fully_connected", [x, *weights], {"activation": dice.choice(_ACTIVATIONS)})
    adjoint = dice.odds(0.4)
    if dice.odds(0.4):
        y = dice.partner(x, broadcast=False)
        return Proposal("batch_matmul", [x, y], {"adj_x": adjoint, "adj_y": not adjoint})
    depth = x.dims[-1]
    y = dice.tensor(x.dtype, [*x.dims[:-2], *((units, depth) if adjoint else (depth, units))], depth**-0.5)
    return Proposal("batch_matmul", [x, y], {"adj_y": adjoint})


def _pooling(dice: Dice, x: Operand) -> Proposal:
    attributes = dice.window() | {"window": dice.pair(1, 2, 2, 3, 3, 5), "layout": dice.layout(x)[0]}
    return Proposal(dice.choice(("average_pool_2d", "max_pool_2d") * 2 + ("l2_pool_2d",)), [x], attributes)


def _reduction(dice: Dice, x: Operand) -> Proposal:
    if dice.odds(0.15):
        return Proposal(dice.choice(("argmax", "argmin")), [x], {"axis": dice.axis(x)})
    name = dice.choice(("mean", "mean", "reduce_sum", "reduce_max", "reduce_min", "reduce_prod"))
    return Proposal(name, [x], {"axes": dice.axes(x)[:2], "keep_dims": dice.odds(0.6)})


def _normalization(dice: Dice, x: Operand) -> Proposal:
    axis, beta = dice.choice((-1, dice.axis(x))), dice.choice((1.0, 0.5, 2.0))
    choices: dict[str, dict[str, Any]] = {
        "softmax": {"axis": axis, "beta": beta},
        "log_softmax": {"axis": axis, "beta": beta},
        "l2_normalization": {"axis": axis},
        "instance_normalization": {"gamma": beta, "beta": 0.5, "epsilon": 0.125, "layout": dice.layout(x)[0]},
        "local_response_normalization": {"axis": axis, "radius": 2, "bias": 1.0, "alpha": 0.25, "beta": beta},
    }
    name = dice.choice(list(choices))
    return Proposal(name, [x], choices[name])


def _shaping(dice: Dice, x: Operand) -> Proposal:
    shape, rest = [], x.size
    for _ in range(dice.choice((0, 1, 2, 3, 3, 3, 3))):
        shape.append(dice.choice([n for n in range(1, min(rest, 16) + 1) if rest % n == 0]))
        rest //= shape[-1]
    choices: dict[str, dict[str, Any]] = {
        "transpose": {"permutation": dice.sample(range(x.rank), x.rank)},
        "expand_dims": {"axis": dice.axis(x)},
        "squeeze": {},
        "reverse": {"axes": dice.axes(x)[:1]},
        "tile": {"multiples": [dice.choice((1, 1, 2, 3)) for _ in x.dims]},
        "channel_shuffle": {"groups": dice.choice((2, 3, 4)), "axis": dice.axis(x)},
        "reshape": {"shape": [*shape, rest]},
    }
    name = dice.choice([*choices, "reshape", "transpose"]) if x.rank == 4 or dice.odds(0.6) else "reshape"
    return Proposal(name, [x], choices[name])


def _resampling(dice: Dice, x: Operand) -> Proposal:
    corners = dice.choice(({}, {"align_corners": True}, {"half_pixel_centers": True}))
    resize = corners | {"size": dice.pair(1, 2, 3, 5, 8, 13)}
    choices: dict[str, dict[str, Any]] = {
        "resize_bilinear": resize,
        "resize_nearest_neighbor": resize,
        "depth_to_space": {"block": dice.choice((2, 3))},
        "space_to_depth": {"block": dice.choice((2, 3))},
        "space_to_batch_nd": {"block": dice.pair(1, 2), "paddings": (dice.pair(0, 1), dice.pair(0, 1))},
        "batch_to_space_nd": {"block": dice.pair(1, 2)},
    }
    name = dice.choice(list(choices))
    return Proposal(name, [x], choices[name] | {"layout": dice.layout(x)[0]})


def _slicing(dice: Dice, x: Operand) -> Proposal:
    begin = [dice.choice((0, dice.randrange(n))) for n in x.dims]
    size = [dice.choice((n - at, dice.randint(1, n - at))) for n, at in zip(x.dims, begin, strict=True)]
    masks = {f"{side}_mask": dice.getrandbits(x.rank) | dice.getrandbits(x.rank) for side in ("begin", "end")}
    strides = [dice.choice((1, 1, 2, 3, -1, -2)) for _ in x.dims]
    axis = dice.axis(x)
    indexes = Operand.constant(dice.numbers.integers(x.dims[axis], size=dice.randint(1, 9), dtype=np.int32))
    proposals = (
        Proposal("slice", [x], {"begin": begin, "size": size}),
        Proposal("strided_slice", [x], {"begin": begin, "end": x.dims, "strides": strides, **masks}),
        Proposal("split", [x], {"axis": axis, "count": dice.choice((2, 3))}),
        Proposal("gather", [x, indexes], {"axis": axis}),
    )
    return dice.choice(proposals)


def _joining(dice: Dice, x: Operand) -> Proposal:
    if dice.odds(0.5):
        parts = [x, *(dice.partner(x, broadcast=False) for _ in range(dice.randint(1, 2)))]
        name = dice.choice(("concatenation", "concatenation", "pack"))
        return Proposal(name, dice.sample(parts, len(parts)), {"axis": dice.randrange(x.rank)})
    paddings = {"paddings": [dice.pair(0, 0, 1, 2) for _ in x.dims]}
    mirror = Proposal("mirror_pad", [x], paddings | {"mode": dice.choice(("reflect", "symmetric"))})
    return dice.choice((Proposal("pad", [x], paddings), mirror))


def _condition(dice: Dice, x: Operand) -> Proposal:
    def branch() -> Model:
        model = Model()
        value = model.input(x.dims, x.dtype, *quantization_arguments(x))
        for name in dice.choices(("relu", "relu1", "neg", "abs"), k=dice.randint(1, 2)):
            value = getattr(model, name)(value)
        model.output(value)
        return model.finish()

    flags = [each for each in dice.tensors if each.dtype == np.bool_ and each.shape == (1,)]
    flag = dice.choice([*flags, Operand.constant(np.array([dice.odds(0.5)]))])
    return Proposal("if_", [flag, x], {"then_graph": branch(), "else_graph": branch()})


def quantization_arguments(operand: Operand) -> tuple[float, int]:
    return (operand.quantization.scale, operand.quantization.zero_point) if operand.quantization else (0.0, 0)


# How often each is tried.
FAMILIES: dict[Callable[[Dice, Operand], Proposal], int] = {
    _unary: 5, _activation: 4, _binary: 9, _logic: 3, _conversion: 1, _convolution: 14, _product: 4,
    _pooling: 5, _reduction: 3, _normalization: 4, _shaping: 6, _resampling: 5, _slicing: 4, _joining: 4,
    _condition: 1,
}  # fmt: skip
