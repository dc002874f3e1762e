"""Typed values with operators, and structured control flow, so that a shader reads like its loop nest."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from nnapy.drivers.vulkan.shaders.spirv import (
    BOOLEAN,
    EXTENDED,
    U32,
    Capability,
    Decoration,
    ExecutionScope,
    Module,
    Storage,
    Type,
    instruction,
)

Index: TypeAlias = "Value | int"

# For floats, signed integers, unsigned integers and booleans.
INSTRUCTIONS = {
    "add": ("FAdd", "IAdd", "IAdd", "LogicalOr"),
    "sub": ("FSub", "ISub", "ISub"),
    "mul": ("FMul", "IMul", "IMul", "LogicalAnd"),
    "div": ("FDiv", "SDiv", "UDiv"),
    "neg": ("FNegate", "SNegate", "SNegate"),
    "and": ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    "or": ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    "xor": ("", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"),
    "shl": ("", "ShiftLeftLogical", "ShiftLeftLogical"),
    "shr": ("", "ShiftRightArithmetic", "ShiftRightLogical"),
    "lt": ("FOrdLessThan", "SLessThan", "ULessThan"),
    "le": ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual"),
    "eq": ("FOrdEqual", "IEqual", "IEqual", "LogicalEqual"),
    "ne": ("FUnordNotEqual", "INotEqual", "INotEqual", "LogicalNotEqual"),
    "min": ("", "SMin", "UMin", "LogicalAnd"),
    "max": ("", "SMax", "UMax", "LogicalOr"),
    "abs": ("FAbs", "SAbs"),
    "sqrt": ("Sqrt",),
    "floor": ("Floor",),
    "ceil": ("Ceil",),
    "rint": ("RoundEven",),
}
# Left undecorated, these may be reassociated, which breaks rounding by the addition of a large number.
_ROUNDED = ("FAdd", "FSub", "FMul")
_UNROLL = 1
_ACQUIRE_AND_RELEASE_SHARED, _MAKE_AVAILABLE_AND_VISIBLE, _NON_PRIVATE = 0x108, 0x6000, 0x20


def _operator(op: str, neutral: int | None = None) -> Callable[["Value", "Value | float"], "Value"]:
    return lambda self, other: self if other == neutral else self.builder.apply(op, self, other)


class Value:
    """Indexes are unsigned and wrap, so that one comparison checks both ends of a range."""

    __slots__ = ("builder", "id", "type")

    def __init__(self, builder: "Builder", type: Type, id: int) -> None:
        self.builder, self.type, self.id = builder, type, id

    __add__, __radd__, __sub__ = _operator("add", 0), _operator("add", 0), _operator("sub", 0)
    __mul__, __floordiv__ = _operator("mul", 1), _operator("div", 1)
    __and__, __or__, __lshift__, __rshift__ = (_operator(op) for op in ("and", "or", "shl", "shr"))
    __lt__, equals, differs, min = (_operator(op) for op in ("lt", "eq", "ne", "min"))

    def __mod__(self, other: "Value | int") -> "Value":
        # Vulkan leaves the remainder instruction undefined for negative numbers.
        return self - self // other * other

    def lane(self, lane: int) -> "Value":
        if self.type.lanes == 1:
            return self
        return self.builder.pure("CompositeExtract", self.type.times(1), self.id, lane)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        other = self.builder.lifted(otherwise, self.type)
        return self.builder.pure("Select", self.type, condition.id, self.id, other.id)

    def bitcast(self, element: Type) -> "Value":
        return self.builder.pure("Bitcast", element.times(self.type.lanes), self.id)

    def to(self, element: Type) -> "Value":
        """Converted as C would."""
        source, type = self.type, element.times(self.type.lanes)
        if source == type:
            return self
        if type.kind == "b":
            return self.differs(0)
        if source.kind == "b":
            return self.builder.constant(type, 1).where(self, 0)
        letters = {"f": "F", "i": "S", "u": "U"}
        if (source.kind == "f") != (type.kind == "f"):
            return self.builder.pure(f"Convert{letters[source.kind]}To{letters[type.kind]}", type, self.id)
        if source.bits == type.bits:
            return self.bitcast(type)
        # A narrow type may be usable only in memory, so the sign changes at the greater width.
        if source.bits > type.bits and source.kind != type.kind:
            return self.to(type._replace(bits=source.bits)).to(type)
        resized = type._replace(kind=source.kind)
        return self.builder.pure(f"{letters[source.kind]}Convert", resized, self.id).to(type)


class Variable:
    """One value of each thread, which loops can change."""

    def __init__(self, start: Value) -> None:
        self._builder, self._type = start.builder, start.type
        self._id = self._builder.variable(Storage.FUNCTION, self._builder.type(start.type))
        self.set(start)

    def get(self) -> Value:
        return Value(
            self._builder, self._type, self._builder.result("Load", self._builder.type(self._type), self._id)
        )

    def set(self, value: Value) -> None:
        self._builder.emit("Store", self._id, value.id)


class SharedArray:
    """An array in the memory of a workgroup."""

    def __init__(self, builder: "Builder", element: Type, length: int) -> None:
        self._builder, self.element = builder, element
        array = builder.declare("TypeArray", builder.type(element), builder.constant_id(U32, length))
        self._id = builder.variable(Storage.WORKGROUP, array)

    def pointer(self, index: Index) -> int:
        return self._builder.pointer(Storage.WORKGROUP, self.element, self._id, index)

    def __getitem__(self, index: Index) -> Value:
        f = self._builder
        return Value(f, self.element, f.result("Load", f.type(self.element), self.pointer(index), *f.sharing))

    def __setitem__(self, index: Index, value: Value) -> None:
        self._builder.emit("Store", self.pointer(index), value.id, *self._builder.sharing)


class Builder(Module):
    def __init__(self) -> None:
        super().__init__()
        # What has been computed in the blocks that lead to this one.
        self._known: ChainMap[tuple[object, ...], Value] = ChainMap()
        self._label = self.entry_label
        self._repeats = 1
        self.loop_rounds = 0

    def emit(self, name: str, *operands: int) -> None:
        self.body += instruction(name, *operands)

    def result(self, name: str, type: int, *operands: int) -> int:
        result = self.new_id()
        if name in EXTENDED:
            self.emit("ExtInst", type, result, self.extended, EXTENDED[name], *operands)
        else:
            self.emit(name, type, result, *operands)
        if name in _ROUNDED:
            self.decorate(result, Decoration.NO_CONTRACTION)
        return result

    def pure(self, name: str, type: Type, *operands: int) -> Value:
        """An instruction whose result depends only on its operands, and so is computed once."""
        key = (name, type, operands)
        if key not in self._known:
            self._known[key] = Value(self, type, self.result(name, self.type(type), *operands))
        return self._known[key]

    def constant(self, type: Type, value: float) -> Value:
        return Value(self, type, self.constant_id(type, value))

    def lifted(self, value: "Value | float", type: Type = U32) -> Value:
        return value if isinstance(value, Value) else self.constant(type, value)

    def apply(self, op: str, x: Value, *others: "Value | float") -> Value:
        type = BOOLEAN.times(x.type.lanes) if op in ("lt", "le", "eq", "ne") else x.type
        name = INSTRUCTIONS[op]["fiub".index(x.type.kind)]
        return self.pure(name, type, x.id, *(self.lifted(other, x.type).id for other in others))

    def multiply_add(self, x: Value, y: Value, total: Value) -> Value:
        return self.pure("Fma", x.type, x.id, y.id, total.id) if x.type.kind == "f" else x * y + total

    def vector(self, lanes: Sequence[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        return self.pure("CompositeConstruct", lanes[0].type.times(len(lanes)), *(lane.id for lane in lanes))

    def joined(self, parts: Sequence[Value]) -> Value:
        """Scalars or vectors, end to end."""
        return (
            parts[0]
            if len(parts) == 1
            else self.vector([p.lane(n) for p in parts for n in range(p.type.lanes)])
        )

    def pointer(self, storage: Storage, element: Type, variable: int, *path: Index) -> int:
        type = self.declare("TypePointer", storage, self.type(element))
        ids = (variable, *(self.lifted(index).id for index in path))
        key = ("AccessChain", ids)
        if key not in self._known:
            self._known[key] = Value(self, element, self.result("AccessChain", type, *ids))
        return self._known[key].id

    @property
    def sharing(self) -> tuple[int, ...]:
        """The operands that let a barrier order an access to shared memory."""
        return (_NON_PRIVATE,) if Capability.VULKAN_MEMORY_MODEL in self.capabilities else ()

    def barrier(self) -> None:
        semantics = _ACQUIRE_AND_RELEASE_SHARED | (_MAKE_AVAILABLE_AND_VISIBLE if self.sharing else 0)
        scope = self.constant_id(U32, ExecutionScope.WORKGROUP)
        self.emit("ControlBarrier", scope, scope, self.constant_id(U32, semantics))

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """None holds always."""
        if condition is None:
            yield
            return
        inside, after = self.new_id(), self.new_id()
        self.emit("SelectionMerge", after, 0)
        self.emit("BranchConditional", condition.id, inside, after)
        with self._block(inside, then=after):
            yield

    @contextmanager
    def loop(self, count: int, unrolled: bool = False) -> Iterator[Index]:
        """`count` is at least 1."""
        if count == 1:
            yield 0
            return
        header, inside, latch, after, following = (self.new_id() for _ in range(5))
        index, before = Value(self, U32, self.new_id()), self._label
        self.emit("Branch", header)
        self.emit("Label", header)
        self.emit("Phi", self.type(U32), index.id, self.constant_id(U32, 0), before, following, latch)
        self.emit("LoopMerge", after, latch, _UNROLL * unrolled)
        self.emit("Branch", inside)
        self._repeats *= count
        self.loop_rounds += self._repeats
        with self._block(inside, then=latch):
            yield index
        self._repeats //= count
        self.emit("IAdd", self.type(U32), following, index.id, self.constant_id(U32, 1))
        again = self.result("ULessThan", self.type(BOOLEAN), following, self.constant_id(U32, count))
        self.emit("BranchConditional", again, header, after)
        self._begin(after)

    def _begin(self, label: int) -> None:
        self.emit("Label", label)
        self._label = label

    @contextmanager
    def _block(self, label: int, then: int) -> Iterator[None]:
        self._begin(label)
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.emit("Branch", then)
        self._begin(then)


def unravelled(flat: Index, shape: Sequence[int]) -> list[Index]:
    """The index in `shape` of its element number `flat`, which must exist."""
    index: list[Index] = [0] * len(shape)
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in axes[:0:-1]:
        flat, index[axis] = flat // shape[axis], flat % shape[axis]
    if axes:
        index[axes[0]] = flat
    return index
