"""Arithmetic, activations, comparisons and conversions."""

from nnapy.graph import Op
from nnapy.ops import activation as activations
from nnapy.ops import arithmetic, conversion, logic
from nnapy.ops.shaping import Reshape
from nnapy.tflite.convert.operators.decoding import activation, mapped
from nnapy.tflite.convert.operators.rule import ANY_NUMBER, NodeSite, OperatorRule, plain
from nnapy.tflite.file import storage


def _add_n(site: NodeSite) -> Op:
    total, *middle, last = site.inputs
    add = arithmetic.Add(activation="none")
    for term in middle:
        total = site.apply(add, [total, term], site.operand(site.outputs[0]))
    site.inputs = [total, last]
    return add


def _select(site: NodeSite) -> Op:
    """The first SELECT lets a vector of conditions choose along the first axis."""
    condition, x = (site.scope.tensors[index] for index in site.node.inputs[:2])
    if len(condition.shape) == 1 and len(x.shape) > 1:
        column = Reshape(shape=(-1, *[1] * (len(x.shape) - 1)))
        site.inputs[0] = site.apply(column, site.inputs[:1], site.operand(site.inputs[0]))
    return logic.Select()


def _densify(site: NodeSite) -> None:
    """A sparse constant is made dense as it is read."""
    site.scope.bind(site.node.outputs[0], site.scope.read(site.node.inputs[0]))


def _quantize(site: NodeSite) -> Op:
    """This is the one operator for which the scale of an int32 tensor counts."""
    x, y = (site.scope.tensors[index] for index in (site.node.inputs[0], site.node.outputs[0]))
    if "INT32" not in (x.type, y.type):
        site.check_result(0, "quantized")
        return conversion.QuantizeOp()
    from nnapy.ops.rescaling import Rescale  # most models start without it

    source, target = map(storage.uniform_quantization, (x, y))
    return Rescale(
        ratio=source.scale / target.scale, input_zero=source.zero_point, output_zero=target.zero_point
    )


def _dequantize(site: NodeSite) -> Op:
    # Blockwise quantized and bfloat16 constants are widened as they are read.
    widened = site.operand(site.inputs[0]).dtype == site.operand(site.outputs[0]).dtype
    return conversion.Cast(saturate=False) if widened else conversion.Dequantize()


_UNARY = {
    "ABS": arithmetic.Abs, "NEG": arithmetic.Neg, "EXP": arithmetic.Exp, "LOG": arithmetic.Log,
    "SQRT": arithmetic.Sqrt, "RSQRT": arithmetic.Rsqrt, "SQUARE": arithmetic.Square, "SIN": arithmetic.Sin,
    "COS": arithmetic.Cos, "FLOOR": arithmetic.Floor, "CEIL": arithmetic.Ceil, "ROUND": arithmetic.Round,
    "SIGN": arithmetic.Sign, "RELU": activations.Relu, "RELU_N1_TO_1": activations.Relu1,
    "RELU6": activations.Relu6, "RELU_0_TO_1": activations.Relu0To1, "LOGISTIC": activations.Logistic,
    "TANH": activations.Tanh, "HARD_SWISH": activations.HardSwish, "LOGICAL_NOT": logic.LogicalNot,
}  # fmt: skip
_BINARY = {
    "POW": arithmetic.Pow, "MAXIMUM": arithmetic.Maximum, "MINIMUM": arithmetic.Minimum,
    "FLOOR_DIV": arithmetic.FloorDiv, "FLOOR_MOD": arithmetic.FloorMod, "ATAN2": arithmetic.Atan2,
    "SQUARED_DIFFERENCE": arithmetic.SquaredDifference, "PRELU": arithmetic.Prelu,
    "BITWISE_XOR": arithmetic.BitwiseXor, "RIGHT_SHIFT": arithmetic.RightShift,
    "LOGICAL_AND": logic.LogicalAnd, "LOGICAL_OR": logic.LogicalOr,
    "STABLEHLO_MAXIMUM": arithmetic.Maximum, "STABLEHLO_MINIMUM": arithmetic.Minimum,
}  # fmt: skip
_COMPARISONS = {
    "EQUAL": logic.Equal, "NOT_EQUAL": logic.NotEqual, "LESS": logic.Less, "LESS_EQUAL": logic.LessEqual,
    "GREATER": logic.Greater, "GREATER_EQUAL": logic.GreaterEqual,
}  # fmt: skip

RULES = {
    **{name: plain(record) for name, record in _UNARY.items()},
    **{name: plain(record, 2) for name, record in _BINARY.items()},
    **{name: plain(record, 2, "bool") for name, record in _COMPARISONS.items()},
    "ADD": mapped(arithmetic.Add, 2, ("like",), activation=activation),
    "SUB": mapped(arithmetic.Sub, 2, ("like",), activation=activation),
    "MUL": mapped(arithmetic.Mul, 2, ("like",), activation=activation),
    "DIV": mapped(arithmetic.Div, 2, ("like",), activation=activation, rounding="trunc"),
    "ADD_N": OperatorRule((arithmetic.Add,), _add_n, 2, ANY_NUMBER),
    "STABLEHLO_ADD": plain(arithmetic.Add, 2, activation="none"),
    "STABLEHLO_MULTIPLY": plain(arithmetic.Mul, 2, activation="none"),
    "ELU": plain(activations.Elu, alpha=1.0),
    "LEAKY_RELU": mapped(activations.LeakyRelu, results=("same",), options="alpha"),
    "GELU": mapped(activations.Gelu, results=("same",), options="approximate"),
    "SELECT": OperatorRule((logic.Select, Reshape), _select, 3, source=1),
    "SELECT_V2": mapped(logic.Select, 3, ("same",), source=1),
    "CAST": plain(conversion.Cast, result="any", saturate=False),
    "QUANTIZE": OperatorRule((conversion.QuantizeOp,), _quantize, results=("any",)),
    "DEQUANTIZE": OperatorRule((conversion.Dequantize,), _dequantize, results=("float",)),
    "DENSIFY": OperatorRule((), _densify, manual=True),
}
