"""How a record states its place in NNAPI: its code, and its operands by slot, type and feature level.

    class Add(Op):
        name = "ADD"
        nnapi = Signature(0, [X, Y, ACTIVATION], since(1, *REAL) | since(4, I32))

`nnapi` may also be a list of signatures with one code. A subclass of the record does not inherit it.
These are only declarations, so that a record is cheap to import. `forms` applies them.
Levels are the numbers 1 to 8. An operand type's own level (3 for float16, BOOL and per-channel, 4
for signed asymmetric) always counts, so a signature need not repeat it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from nnapy.graph import BadData, Inputs, Operand, OperandType

F32 = OperandType.TENSOR_FLOAT32
F16 = OperandType.TENSOR_FLOAT16
I32 = OperandType.TENSOR_INT32
BOOL8 = OperandType.TENSOR_BOOL8
Q8 = OperandType.TENSOR_QUANT8_ASYMM
Q8_SIGNED = OperandType.TENSOR_QUANT8_ASYMM_SIGNED
Q8_SYMM = OperandType.TENSOR_QUANT8_SYMM
Q8_CHANNEL = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
Q16 = OperandType.TENSOR_QUANT16_ASYMM
Q16_SYMM = OperandType.TENSOR_QUANT16_SYMM
INT = OperandType.INT32
BOOL = OperandType.BOOL
FLOAT = OperandType.FLOAT32
HALF = OperandType.FLOAT16
MODEL = OperandType.MODEL

FLOATS = (F32, F16)
QUANTIZED = (Q8, Q8_SIGNED)
REAL = (*FLOATS, *QUANTIZED)

Choice: TypeAlias = OperandType | tuple[OperandType, ...]
# What a slot takes: one type, any of several, or a choice for each value of T. None is any type.
SlotType: TypeAlias = Choice | Mapping[OperandType, Choice] | None

# The signature's type variable. The first slot of this type decides its value.
T: SlotType = {kind: kind for kind in OperandType}
FLOAT_OF_T: SlotType = {F32: FLOAT, F16: HALF, Q8: FLOAT, Q8_SIGNED: FLOAT}
SCALAR_OF_T: SlotType = {F32: FLOAT, F16: HALF, I32: INT, Q8: INT, Q8_SIGNED: INT}
BIAS_OF_T: SlotType = {F32: F32, F16: F16, Q8: I32, Q8_SIGNED: I32}
FILTER_OF_T: SlotType = {F32: F32, F16: F16, Q8: (Q8, Q8_CHANNEL), Q8_SIGNED: (Q8_SIGNED, Q8_CHANNEL)}


class Data(NamedTuple):
    """A slot that becomes one of the record's inputs, in the order of the slots, or an output."""

    name: str
    type: SlotType = T
    # Whether the record computes without it.
    optional: bool = False
    # Whether it stands for one or more slots, or any number if it is optional. A list has at most one such.
    many: bool = False
    # Whether it is a scalar that the record receives in the type of its first input.
    like_first: bool = False


class Attribute(NamedTuple):
    """`width` slots of one type that decode to the attribute `name`, or to nothing if that is empty."""

    name: str
    type: SlotType = INT
    width: int = 1
    # Takes a number, nested tuples or a Graph for each slot. Raises BadData.
    decode: Callable[..., Any] = lambda *values: values if len(values) > 1 else values[0]
    # Whether these slots can express a value of the attribute.
    accepts: Callable[[Any], bool] = lambda value: value is not None
    # Whether it may be omitted, which makes the attribute None.
    optional: bool = False
    # The rank that it must have, if it is a tensor.
    rank: int = 1
    # The values of an attribute that NNAPI passes as a code.
    choices: tuple[Any, ...] = ()


Slot: TypeAlias = Data | Attribute

# Checks operands whose types have matched, by their NNAPI positions. Shapes may be unknown, and an
# input may be None. It raises BadData, or returns the level that these operands need, or None.
Rule: TypeAlias = Callable[[Inputs, Sequence[Operand]], int | None]
# Takes a record's instance, inputs and outputs. It raises BadData where the record is wider than
# NNAPI in a way that Android's `addOperation` does not check, such as a broadcasting SELECT.
Scope: TypeAlias = Callable[[Any, Inputs, Sequence[Operand]], None]

X = Data("x")
Y = Data("y")
OUTPUT = Data("output")


class Signature(NamedTuple):
    code: int
    inputs: Sequence[Slot]
    # The level of each value of T. With no slot of type T, the first entry gives the level.
    types: Mapping[OperandType, int]
    outputs: Sequence[Data] = (OUTPUT,)
    # Optional trailing groups, each a level and then its slots. Each needs those before it. Without
    # its group, an attribute keeps the record's default and an input is None.
    tails: Sequence[tuple[int, *tuple[Slot, ...]]] = ()
    rules: Sequence[Rule] = ()
    scope: Sequence[Scope] = ()
    # Attributes without a slot that have these values in NNAPI, rather than the record's defaults.
    fixed: Mapping[str, Any] = {}
    # Attributes without a slot whose values make no difference here.
    free: Sequence[str] = ()
    # An attribute without a slot that is the number of outputs.
    counts_outputs: str = ""


def since(level: int, *types: OperandType) -> dict[OperandType, int]:
    return dict.fromkeys(types, level)


def coded(name: str, meanings: Mapping[Any, Any], type: SlotType = INT) -> Attribute:
    """An attribute that NNAPI passes as one of the keys of `meanings`."""

    def decode(code: int) -> Any:
        if code not in meanings:
            raise BadData(f"the {name} code must be one of {list(meanings)}, not {code}")
        return meanings[code]

    choices = tuple(meanings.values())
    return Attribute(name, type, decode=decode, accepts=choices.__contains__, choices=choices)


def float_attributes(*names: str) -> list[Attribute]:
    return [Attribute(name, FLOAT_OF_T) for name in names]


def width_then_height(name: str, type: SlotType = INT) -> Attribute:
    """A (height, width) pair that NNAPI passes the other way round."""
    return Attribute(name, type, 2, lambda width, height: (height, width))


AXIS = Attribute("axis")
ACTIVATION = coded("activation", {0: "none", 1: "relu", 2: "relu1", 3: "relu6"})
LAYOUT = coded("layout", {False: "NHWC", True: "NCHW"}, BOOL)
MARGINS = Attribute("paddings", I32, rank=2)
STRIDE = width_then_height("stride")
DILATION = width_then_height("dilation")
IMPLICIT_PADDING = coded("padding", {1: "same", 2: "valid"})
EXPLICIT_PADDING = Attribute(
    "padding",
    width=4,
    decode=lambda left, right, top, bottom: ((top, bottom), (left, right)),
    accepts=lambda padding: not isinstance(padding, str),
)
PADDINGS = (IMPLICIT_PADDING, EXPLICIT_PADDING)
