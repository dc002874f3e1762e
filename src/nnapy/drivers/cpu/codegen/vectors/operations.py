"""The instructions for each operation of a formula, on one vector."""

from nnapy.compiler.ir.expr import BOOL, FLOAT16, FLOAT32, Opcode
from nnapy.drivers.cpu.codegen.ir import I1, I32, I64, Type, Value
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph import DType

# For floats, signed integers, and unsigned integers and booleans.
BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
PREDICATES = {
    "lt": ("olt", "slt", "ult"),
    "le": ("ole", "sle", "ule"),
    "eq": ("oeq", "eq", "eq"),
    "ne": ("une", "ne", "ne"),
}
INTRINSICS = {
    "min": ("minimum", "smin", "umin"),
    "max": ("maximum", "smax", "umax"),
    "abs": ("fabs",),
    "sqrt": ("sqrt",),
    "floor": ("floor",),
    "ceil": ("ceil",),
    "rint": ("roundeven",),
}


def register_type(dtype: DType, lanes: int = 0) -> Type:
    return I1.times(lanes) if dtype == BOOL else Type.of(dtype, lanes)


def operate(f: Routine, op: Opcode, dtype: DType, *args: Value) -> Value:
    """`op` of arguments of type `dtype`."""
    kind, x = {"f": 0, "i": 1}.get(dtype.kind, 2), args[0]
    if op in ("div", "rem") and kind:
        # The lanes that are not in use hold anything, and must not trap.
        numerator, divisor = map(f.freeze, args)
        traps = divisor.equals(0) | divisor.equals(-1 if kind == 1 else 0)
        args = numerator, f.select(traps, f.constant(x.type, 1), divisor)
    if op == "high_product":
        first, second = (f.convert("sext", arg, I64) for arg in args)
        return f.convert("trunc", f.binary("lshr", first * second + 2**30, 31), I32)
    if op in BINARY:
        return f.binary(BINARY[op][kind], *args)
    if op in PREDICATES:
        return f.compare(PREDICATES[op][kind], *args)
    if op == "neg":
        return f.constant(x.type, 0) - x if kind else f.pure(x.type, f"fneg {x}")
    if op == "abs" and kind:
        return x if kind == 2 else f.intrinsic("smax", x, f.constant(x.type, 0) - x)
    if op in ("min", "max") and not kind:
        return f.select(f.compare("uno", args[1], args[1]), args[1], f.target.bounded(f, op, *args))
    return f.intrinsic(INTRINSICS[op][kind], *args)


def cast(f: Routine, x: Value, source: DType, dtype: DType) -> Value:
    if source == FLOAT16:
        return cast(f, f.target.widen_half(f, x), FLOAT32, dtype)
    if dtype == FLOAT16:
        return f.target.narrow_to_half(f, cast(f, x, source, FLOAT32))
    if dtype == BOOL:
        return f.compare("une" if source.kind == "f" else "ne", x, 0)
    type, extend = Type.of(dtype), "sext" if source.kind == "i" else "zext"
    if source.kind == "f":
        if dtype.kind == "f":
            return f.convert("fpext" if type.bits > x.type.bits else "fptrunc", x, type)
        return f.freeze(f.convert("fptosi" if dtype.kind == "i" else "fptoui", x, type))
    if dtype.kind != "f":
        return f.convert(extend if type.bits > x.type.bits else "trunc", x, type)
    if x.type.bits < 32:
        return f.convert("sitofp", f.convert(extend, x, I32), type)
    return f.convert("sitofp" if source.kind == "i" else "uitofp", x, type)
