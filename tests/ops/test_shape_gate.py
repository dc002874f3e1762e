"""Code without bounds checks is generated from whatever `shapes` accepts, so it must refuse the rest."""

import random
import types
import typing

import numpy as np
import pytest
from support.single_op import ints, per_channel, run, tensor, zeros

from nnapy.graph import BadData, Op, Operand, Quantization
from nnapy.ops import (
    activation,
    arithmetic,
    blocks,
    conversion,
    convolution,
    indexing,
    joining,
    linear,
    logic,
    normalization,
    padding,
    pooling,
    reduction,
    resize,
    shaping,
    slicing,
)  # fmt: skip
from nnapy.ops.base.checks import Kind

IMAGE, FILTER, MATRIX = zeros(1, 4, 4, 2), zeros(3, 2, 2, 2), zeros(2, 3)
BYTES = zeros(1, 4, 4, 2, dtype="int8", scale=1)

REFUSED = [
    (arithmetic.Add(), [MATRIX], "second input must be .*, not omitted"),
    (arithmetic.Abs(), [MATRIX, MATRIX], "takes 1 inputs .*, not 2"),
    (arithmetic.Add(), [MATRIX, zeros(2)], r"\[2, 3\] and \[2\] do not broadcast"),
    (arithmetic.Add(), [MATRIX, ints([1])], "element types"),
    (arithmetic.Add(activation="swish"), [MATRIX, MATRIX], "activation must be one of .*, not 'swish'"),
    (arithmetic.Exp(), [ints([1])], r"must be float or quantized, not integer \(int32\[1\]\)"),
    (arithmetic.Neg(), [per_channel([1, 1], [1, 2], 0)], "not per-channel"),
    (arithmetic.Pow(), [ints([2]), ints([-1])], "must not be negative, as -1 is"),
    (conversion.Dequantize(), [per_channel([1, 1], [1, 2], 3)], "no axis 3"),
    (convolution.Conv2D(), [MATRIX, FILTER], "input must have rank 4"),
    (convolution.Conv2D(), [IMAGE, zeros(3, 2, 2, 3)], r"channels \(2\) must be a multiple .* \(3\)"),
    (convolution.Conv2D(groups=1), [IMAGE, zeros(2, 2, 2, 1)], "channels must be 1, not 2"),
    (convolution.Conv2D(), [IMAGE, FILTER, zeros(2)], "bias must be 3, not 2"),
    (convolution.Conv2D(), [IMAGE, FILTER, ints([0, 0, 0])], "integer bias"),
    (convolution.Conv2D(stride=(1, 0)), [IMAGE, FILTER], "stride must be at least 1, not 1, 0"),
    (convolution.Conv2D(dilation=(9, 1)), [IMAGE, FILTER], "does not fit"),
    (convolution.Conv2D(padding=((0, -1), (0, 0))), [IMAGE, FILTER], "paddings must be at least 0"),
    (
        convolution.Conv2D(),
        [BYTES, per_channel(FILTER.data, [1, 2], 3)],
        "axis of the weights must be 0, not 3",
    ),
    (
        convolution.Conv2D(),
        [BYTES, per_channel(FILTER.data, [1, 2], 0)],
        "scales of the weights must be 3, not 2",
    ),
    (convolution.DepthwiseConv2D(), [IMAGE, FILTER], "first dimension of the weights must be 1, not 3"),
    (convolution.DepthwiseConv2D(multiplier=2), [IMAGE, zeros(1, 2, 2, 2)], "multiplier must be 1, not 2"),
    (convolution.TransposeConv2D(padding=((9, 0), (0, 0))), [IMAGE, FILTER], "larger than the result"),
    (linear.FullyConnected(), [MATRIX, zeros(1, 4)], r"input \(6\) must be a multiple"),
    (linear.BatchMatMul(), [MATRIX, MATRIX], "inner dimension .* must be 3, not 2"),
    (pooling.MaxPool2D(window=(0, 1)), [IMAGE], "window must be at least 1"),
    (normalization.Softmax(axis=-3), [MATRIX], "axis -3 is outside rank 2"),
    (reduction.ArgMax(axis=0), [zeros(0, 2)], "length of axis 0 must be at least 1"),
    (reduction.TopK(k=4), [MATRIX], "3, not 4"),
    (resize.ResizeBilinear(scale=(float("nan"), 1)), [IMAGE], "finite"),
    (shaping.Reshape(shape=(-1, -1)), [MATRIX], "one -1"),
    (shaping.Reshape(shape=(4, -1)), [MATRIX], "6 elements"),
    (shaping.Transpose(permutation=(0, 0)), [MATRIX], "each of 2 axes once"),
    (shaping.TileOp(multiples=(2**20, 2**20)), [MATRIX], "limit on tensor bytes"),
    (shaping.Range(start=0, limit=3, delta=0), [], "steps of 0 do not lead from 0 to 3"),
    (slicing.Slice(begin=(1, 1), size=(1, 3)), [MATRIX], r"is outside \[2, 3\]"),
    (
        slicing.StridedSlice(begin=(2,), end=(3,), strides=(1,), shrink_axis_mask=1),
        [MATRIX],
        "index 2 is outside",
    ),
    (joining.Concatenation(axis=0), [MATRIX, zeros(2, 4)], "differ only along axis 0"),
    (joining.Split(axis=1, count=2, sizes=(4, -1)), [MATRIX], "must be 3, not 4"),
    (padding.MirrorPad(paddings=((2, 0), (0, 0)), mode="reflect"), [MATRIX], "length 2 is too short"),
    (indexing.Gather(), [MATRIX, ints([0, 2])], "index 2 is outside an axis of length 2"),
    (indexing.Gather(), [MATRIX, ints([-1])], "index -1 is outside"),
    (indexing.GatherNd(), [MATRIX, ints([0, 3])], "index 3 is outside an axis of length 3"),
    (indexing.EmbeddingLookup(), [ints([5]), MATRIX], "index 5 is outside"),
    (indexing.ScatterNd(shape=(2,)), [ints([[2]]), zeros(1)], "index 2 is outside"),
    (indexing.DynamicUpdateSlice(), [MATRIX, zeros(3, 1), ints([0, 0])], "does not fit"),
]


@pytest.mark.parametrize(("op", "inputs", "message"), REFUSED, ids=[op.name for op, *_ in REFUSED])
def test_refusal_names_the_rule_and_the_value(op, inputs, message):
    with pytest.raises(BadData, match=rf"\({op.name}\): .*{message}"):
        run(op, *inputs, like=MATRIX)


FAMILIES = (
    activation, arithmetic, blocks, conversion, convolution, indexing, joining, linear, logic,
    normalization, padding, pooling, reduction, resize, shaping, slicing,
)  # fmt: skip
RECORDS = {
    member.name: member
    for family in FAMILIES
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and "name" in vars(member)
}
ELEMENTS = {
    Kind.FLOAT: ["float32", "float16"],
    Kind.INTEGER: ["int32", "int64", "uint8"],
    Kind.QUANTIZED: ["int8", "uint8", "int16"],
    Kind.PER_CHANNEL: ["int8"],
    Kind.BOOL: ["bool"],
    Kind.COMPLEX: ["complex64"],
}


def random_attribute(rng, hint, rank):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return random_attribute(rng, rng.choice(arguments), rank)
    if origin is typing.Literal:
        return rng.choice(arguments)
    if origin is tuple:
        count = rng.choice([rank, rank, 1, 2]) if arguments[-1] is ... else len(arguments)
        return tuple(random_attribute(rng, arguments[0], rank) for _ in range(count))
    choices = {
        int: [0, 0, 1, 1, 1, 1, 1, 2, 2, 3, -1, -2],
        float: [0.0, 0.5, 1.0, 2.0, -1.0, float("nan"), float("inf")],
        bool: [False, True],
        types.NoneType: [None],
    }
    return rng.choice(choices[hint])


def random_operand(rng, allowed, rank, favourite):
    """Mostly of an allowed kind, and like the other operands, so that many draws are accepted."""
    if Kind.OMITTED in allowed and rng.random() < 0.5:
        return None
    kinds = [kind for kind in ELEMENTS if kind in allowed or rng.random() < 0.02]
    kind = favourite if favourite in kinds and rng.random() < 0.8 else rng.choice(kinds)
    dtype = rng.choice(ELEMENTS[kind]) if rng.random() < 0.5 else ELEMENTS[kind][0]
    rank = rank if rng.random() < 0.6 else rng.randrange(3)
    shape = [rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3]) for _ in range(rank)]
    values = np.reshape(rng.choices([0, 0, 1], k=int(np.prod(shape))), shape)
    if kind is Kind.PER_CHANNEL:
        return Operand.constant(values.astype(dtype), Quantization((1, 2), (0, 0), rng.randrange(4)))
    return tensor(values, dtype, 0.5 if kind is Kind.QUANTIZED else None)


def check_random_uses(record, rng, attempts):
    """How many of them were accepted."""
    hints, accepted = typing.get_type_hints(record, localns={"Graph": None}), 0
    for _ in range(attempts):
        rank, favourite = rng.choice([0, 1, 2, 2, 3, 4, 4, 4, 5, 5]), rng.choice(list(ELEMENTS))
        chosen = (field for field in record.fields if not hasattr(record, field) or rng.random() < 0.4)
        op = record(**{field: random_attribute(rng, hints[field], rank) for field in chosen})
        takes = getattr(record, "takes", {"input": Kind.ANY})
        inputs = [random_operand(rng, allowed, rank, favourite) for allowed in takes.values()]
        try:
            shapes = op.shapes(inputs)
        except BadData:
            continue
        assert all(type(n) is int and n >= 0 for shape in shapes for n in shape), (op, inputs)
        dtype = np.result_type(np.float32, *(x.dtype for x in inputs if x and x.dtype.kind == "c"))
        outputs = [Operand(dtype, shape) for shape in shapes]
        try:
            values = op.reference(inputs, outputs)
        except BadData as error:
            assert "is outside an axis" in str(error), (op, inputs)
            continue
        assert [(value.dtype, value.shape) for value in values] == [(o.dtype, o.shape) for o in outputs]
        accepted += 1
    return accepted


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", RECORDS)
def test_whatever_is_accepted_computes_in_the_promised_shape(name):
    rng, accepted = random.Random(name), 0
    for _ in range(100):
        accepted += check_random_uses(RECORDS[name], rng, attempts=50)
        if accepted >= 40:
            break
    assert accepted >= 5


@pytest.mark.parametrize("op", [arithmetic.Neg(), shaping.Transpose(), joining.Split(axis=0, count=1)])
def test_only_conversions_give_per_channel_outputs(op):
    with pytest.raises(BadData, match=r"output.* not per-channel"):
        run(op, MATRIX, like=per_channel([0] * 5, [1] * 5, axis=0))
