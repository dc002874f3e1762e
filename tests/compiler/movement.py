"""Random graphs of data movement and run-time indexes, whose results must be exactly the reference's."""

import math

import numpy as np
import pytest
from support.single_op import graph_of

from nnapy.graph import BadData, GraphBuilder, Operand, Quantization
from nnapy.ops import (
    arithmetic,
    blocks,
    conversion,
    indexing,
    joining,
    logic,
    padding,
    reduction,
    resize,
    shaping,
    slicing,
)
from nnapy.ops.evaluate import evaluate, specialize

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
PLAIN = (*INTEGERS, "float16", "float32", "bool")
QUANTIZED = ("int8", "uint8", "int16")
LARGEST = 6000
MOVES = []


class Drawing:
    """Methods take and give operands' indexes. Each operand's value is known as it is drawn."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.builder, self.held, self.inputs = GraphBuilder(), [], []
        is_quantized = self.chance(0.4)
        dtype = np.dtype(self.pick(*(QUANTIZED if is_quantized else PLAIN)))
        self.pool = [self.tensor(self.shape(), self.declared(dtype, is_quantized))]
        for _ in range(self.between(1, 7)):
            x = self.pool[-1] if self.chance(0.7) else self.pick(*self.pool)
            made = None
            while made is None:
                made = self.pick(*MOVES)(self, x, self.held[x].dims)
            if 0 < self.held[made].size <= LARGEST:
                self.pool.append(made)
        read = {index for operation in self.builder.operations for index in operation.reads}
        written = [index for operation in self.builder.operations for index in operation.outputs]
        outputs = [index for index in written if index not in read or self.chance(0.1)]
        self.graph = specialize(self.builder.build(self.inputs, outputs))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def shape(self, least_rank=1):
        shape = [self.between(1, 4) for _ in range(self.between(least_rank, 4))]
        if shape and self.chance(0.6):
            shape[self.rng.integers(len(shape))] = self.pick(5, 8, 15, 16, 17, 33, 64, 70)
        return tuple(shape)

    def declared(self, dtype, is_quantized):
        """The scale never changes, so that no rounding can differ."""
        zero = self.pick(0, 1, 100, 127) * (dtype.itemsize == 1) - self.pick(0, 128) * (dtype == "int8")
        return Operand(dtype, None, Quantization.uniform(0.25, zero) if is_quantized else None)

    def add(self, operand, is_input=None):
        self.held.append(operand)
        is_input = self.chance(0.7) if is_input is None else is_input
        index = self.builder.add(operand._replace(value=None) if is_input else operand)
        self.inputs += [index] * is_input
        return index

    def tensor(self, shape, like):
        like = like if isinstance(like, Operand) else self.held[like]
        values = np.frombuffer(self.rng.bytes(math.prod(shape) * like.dtype.itemsize), like.dtype)
        if like.dtype.kind in "fb":
            edges = [0, -0.0, np.inf, -np.inf, np.nan, 0, 0]
            values = self.rng.choice([*edges, *self.rng.uniform(-300, 300, 9)], len(values)).astype(
                like.dtype
            )
        if self.chance(0.05):
            values = values[:1].repeat(len(values))
        return self.add(like.holding(values.reshape(shape)), True if not self.held else None)

    def indexes(self, shape, lengths, slack=0):
        """Given, or computed from data. They lie up to `slack` outside `lengths`."""
        if (
            not slack
            and np.ndim(lengths) == 0
            and shape
            and lengths * math.prod(shape) < LARGEST
            and self.chance(0.2)
        ):
            scores = self.tensor((*shape, lengths), Operand(np.dtype(self.pick("int8", "float32")), None))
            return self.apply(reduction.ArgMax(axis=-1), scores, like=Operand(np.dtype("int32"), None))
        dtype = np.dtype(self.pick("int32", "int32", "int64", *(() if slack else INTEGERS)))
        values = self.rng.integers(
            -slack, np.minimum(np.add(lengths, slack), np.iinfo(dtype).max % 2**31), shape
        )
        if len(shape) > 1 and self.chance(0.2):
            turned = self.add(Operand.constant(np.ascontiguousarray(values.T, dtype)))
            return self.apply(shaping.Transpose(), turned)
        return self.add(Operand.constant(np.array(values, dtype)))

    def apply(self, op, *inputs, like=None, count=1, may_shift=True):
        """The output is stored as `like` or the first input is, now and then with another zero point."""
        like = like if isinstance(like, Operand) else self.held[inputs[0] if like is None else like]
        if like.quantization and may_shift and self.chance(0.15):
            like = self.declared(like.dtype, True)
        values = evaluate(graph_of(op, [self.held[index] for index in inputs], [like] * count), [])
        self.held += [like.holding(value) for value in values]
        outputs = [self.builder.add(like._replace(shape=value.shape, value=None)) for value in values]
        self.builder.emit(op, inputs, outputs)
        return self.pick(*outputs)

    def axis(self, shape, more=0):
        return self.between(0, len(shape) - 1 + more)

    def widths(self, limits):
        return tuple((self.between(0, min(most, 2)), self.between(0, min(most, 2))) for most in limits)


def move(least_rank=0, most_rank=5):
    """A move gives None where it does not apply."""

    def register(function):
        MOVES.append(
            lambda d, x, shape: function(d, x, shape) if least_rank <= len(shape) <= most_rank else None
        )

    return register


@move(0, 99)
def reshape(d, x, shape):
    left, lengths = math.prod(shape), []
    for _ in range(d.between(0, 3)):
        lengths.append(d.pick(*(n for n in range(1, left + 1) if left % n == 0)))
        left //= lengths[-1]
    return d.apply(shaping.Reshape(shape=(*lengths, left)), x)


@move(2)
def transpose(d, x, shape):
    return d.apply(shaping.Transpose(permutation=tuple(d.rng.permutation(len(shape)).tolist())), x)


@move(1)
def reverse(d, x, shape):
    return d.apply(shaping.Reverse(axes=(d.axis(shape),)), x)


@move(1)
def strided_slice(d, x, shape):
    begin = tuple(d.between(0, n - 1) * d.chance(0.6) for n in shape)
    strides = tuple(d.pick(1, 1, 1, 2, 3, -1, -2) for _ in shape)
    end = tuple(
        d.pick(n, d.between(b + 1, n)) if s > 0 else -n - 1
        for n, b, s in zip(shape, begin, strides, strict=True)
    )
    return d.apply(slicing.StridedSlice(begin=begin, end=end, strides=strides), x)


@move(1, 4)
def tile(d, x, shape):
    return d.apply(shaping.TileOp(multiples=tuple(d.pick(1, 1, 2, 3) for _ in shape)), x)


@move(0, 4)
def broadcast(d, x, shape):
    return d.apply(
        shaping.BroadcastTo(shape=(d.between(1, 3), *(d.between(1, 5) if n == 1 else n for n in shape))), x
    )


@move(1)
def concatenate(d, x, shape):
    axis = d.axis(shape)
    others = [
        d.tensor((*shape[:axis], d.between(0, 5), *shape[axis + 1 :]), x) for _ in range(d.between(0, 2))
    ]
    return d.apply(
        joining.Concatenation(axis=axis), *d.rng.permutation([x, d.pick(x, *others), *others]).tolist()
    )


@move(0, 4)
def pack(d, x, shape):
    return d.apply(joining.Pack(axis=d.axis(shape, 1)), d.tensor(shape, x), x)


@move(1)
def split(d, x, shape):
    axis = d.axis(shape)
    if shape[axis] <= 4 and len(shape) > 1 and d.chance(0.5):
        return d.apply(joining.Unpack(axis=axis), x, count=shape[axis])
    first = d.between(0, shape[axis])
    return d.apply(joining.Split(axis=axis, count=2, sizes=(first, shape[axis] - first)), x, count=2)


@move(1, 4)
def pad(d, x, shape):
    if d.chance(0.5):
        return d.apply(padding.Pad(paddings=d.widths([2] * len(shape))), x)
    return d.apply(padding.PadV2(paddings=d.widths([2] * len(shape))), x, d.tensor((), x))


@move(1, 4)
def mirror(d, x, shape):
    mode = d.pick("reflect", "symmetric")
    return d.apply(padding.MirrorPad(mode=mode, paddings=d.widths(n - (mode == "reflect") for n in shape)), x)


@move(4, 4)
def in_blocks(d, x, shape):
    batch, height, width, depth = shape
    ops = [blocks.SpaceToBatch(block=(2, 1), paddings=((height % 2, 0), (0, 1)))]
    ops += [blocks.BatchToSpace(block=(1, 2), crops=((0, 0), (1, 0)))] * (batch % 2 == 0)
    ops += [blocks.DepthToSpace(block=2)] * (depth % 4 == 0)
    ops += [blocks.SpaceToDepth(block=2)] * (height % 2 == width % 2 == 0)
    if d.held[x].dtype != bool:
        ops.append(resize.ResizeNearestNeighbor(size=(d.between(1, 9), d.between(1, 9))))
    return d.apply(d.pick(*ops), x)


@move(1, 4)
def gather(d, x, shape):
    axis = d.axis(shape)
    batch = d.between(0, axis) * d.chance(0.3)
    picked = d.pick((), (1,), (3,), (19,), (2, 3))
    return d.apply(
        indexing.Gather(axis=axis, batch_dims=batch), x, d.indexes((*shape[:batch], *picked), shape[axis])
    )


@move(2)
def embed(d, x, shape):
    return d.apply(indexing.EmbeddingLookup(), d.indexes((d.pick(1, 2, 18),), shape[0]), x, like=x)


@move(1, 4)
def gather_nd(d, x, shape):
    depth = d.between(1, len(shape))
    return d.apply(
        indexing.GatherNd(), x, d.indexes((*d.pick((), (1,), (17,), (2, 3)), depth), shape[:depth])
    )


@move(1)
def update(d, x, shape):
    part = d.tensor(tuple(d.pick(n, n, d.between(1, n)) for n in shape), x)
    x, part = (part, x) if d.held[part].dims == shape and d.chance(0.5) else (x, part)
    return d.apply(indexing.DynamicUpdateSlice(), x, part, d.indexes((len(shape),), shape, slack=2))


@move(1, 3)
def one_hot(d, x, shape):
    op = indexing.OneHot(depth=shape[-1], axis=d.pick(-1, 0))
    return d.apply(op, d.indexes(shape[:-1], shape[-1], slack=2), d.tensor((), x), d.tensor((), x), like=x)


@move()
def select(d, x, shape):
    condition = d.tensor(tuple(d.pick(n, n, 1) for n in shape), Operand(np.dtype(bool), None))
    return d.apply(logic.Select(), condition, x, d.tensor(d.pick(shape, ()), x), like=x)


@move()
def convert(d, x, shape):
    if d.held[x].quantization:
        return d.apply(conversion.QuantizeOp(), x, like=d.declared(np.dtype(d.pick(*QUANTIZED)), True))
    return d.apply(conversion.Cast(saturate=d.chance(0.5)), x, like=Operand(np.dtype(d.pick(*PLAIN)), None))


@move()
def arithmetic_of_integers(d, x, shape):
    """So that tables and fused formulas meet the moves."""
    if d.held[x].dtype.kind not in "iu":
        return None
    records = (
        arithmetic.Maximum,
        arithmetic.Minimum,
        *(() if d.held[x].quantization else [arithmetic.BitwiseXor]),
    )
    return d.apply(d.pick(*records)(), x, d.tensor(d.pick(shape, (), ()), x), may_shift=False)


def check(seed, prepare):
    """`prepare` takes a graph, and gives a function from its inputs to its outputs."""
    with np.errstate(all="ignore"):
        d = Drawing(seed)
        values, run = [d.held[index].data for index in d.inputs], prepare(d.graph)
        try:
            _compare(d.graph, run, values)
            # Any integer may be an index. One out of range must give the reference's own message.
            place = d.between(0, len(values) - 1)
            if values[place].dtype.kind in "iu":
                wild = d.held[d.tensor(values[place].shape, d.held[d.inputs[place]])].data
                values[place] = np.where(d.rng.random(wild.shape) < 0.5, wild, values[place])
                _compare(d.graph, run, values)
        except BaseException as error:
            error.add_note(
                "\n".join(
                    [
                        f"seed {seed}",
                        *map(str, d.graph.operations),
                        *(f"{n}: {x}" for n, x in enumerate(d.held)),
                    ]
                )
            )
            raise


def _compare(graph, run, values):
    try:
        expected = evaluate(graph, values)
    except BadData as error:
        with pytest.raises(BadData) as raised:
            run(values)
        assert str(error) in str(raised.value)
        return
    for actual, right in zip(run(values), expected, strict=True):
        np.testing.assert_array_equal(actual, right, strict=True)
        np.testing.assert_array_equal(np.signbit(actual[right == 0]), np.signbit(right[right == 0]))
