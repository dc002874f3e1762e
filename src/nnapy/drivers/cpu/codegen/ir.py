"""A small typed builder of LLVM IR. It writes text, which is several times quicker than building objects."""

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias, TypeVar, cast

from nnapy.graph import DType

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    # 0 for a scalar.
    lanes: int = 0

    @staticmethod
    def of(dtype: DType, lanes: int = 0) -> "Type":
        """How `dtype` lies in memory."""
        floats = {2: "half", 4: "float", 8: "double"}
        return Type(floats[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}", lanes)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """Of one element."""
        return _FLOAT_BITS.get(self.element) or (64 if self.element == "ptr" else int(self.element[1:]))

    @property
    def suffix(self) -> str:
        """As the names of intrinsics spell it."""
        element = f"f{self.bits}" if self.is_float else "p0" if self.element == "ptr" else self.element
        return f"v{self.lanes}{element}" if self.lanes else element

    def times(self, lanes: int) -> "Type":
        return Type(self.element, lanes)

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element


I1, I8, I16, I32, I64, FLOAT, PTR, VOID = map(Type, ("i1", "i8", "i16", "i32", "i64", "float", "ptr", "void"))
Index: TypeAlias = "Value | int"


class Value:
    """A register or a constant. Its operators suit addresses and counters: integers are signed."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: "Builder", type: Type, name: str) -> None:
        self.builder, self.type, self.name = builder, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _arithmetic(self, opcode: str, other: "Value | float") -> "Value":
        return self.builder.binary("f" * self.type.is_float + opcode, self, other)

    def __add__(self, other: "Value | float") -> "Value":
        return self if isinstance(other, int) and other == 0 else self._arithmetic("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self if isinstance(other, int) and other == 0 else self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.constant(self.type, other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self if isinstance(other, int) and other == 1 else self._arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return 0 - self

    def __floordiv__(self, divisor: Index) -> "Value":
        """The divisor is positive."""
        b = self.builder
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return b.binary("ashr", self, divisor.bit_length() - 1) if divisor > 1 else self
        return b.binary("sdiv", b.select(self < 0, self - (divisor - 1), self), divisor)

    def __rfloordiv__(self, top: int) -> "Value":
        return self.builder.constant(self.type, top) // self

    def __mod__(self, divisor: Index) -> "Value":
        return self - self // divisor * divisor

    def __rmod__(self, top: int) -> "Value":
        return top - top // self * self

    def __and__(self, other: Index) -> "Value":
        return self.builder.binary("and", self, other)

    def __or__(self, other: Index) -> "Value":
        return self.builder.binary("or", self, other)

    def __xor__(self, other: Index) -> "Value":
        return self.builder.binary("xor", self, other)

    def __lt__(self, other: Index) -> "Value":
        return self.builder.compare("slt", self, other)

    def __gt__(self, other: Index) -> "Value":
        return self.builder.compare("sgt", self, other)

    def __ge__(self, other: Index) -> "Value":
        return self.builder.compare("sge", self, other)

    def equals(self, other: Index) -> "Value":
        return self.builder.compare("eq", self, other)

    def differs(self, other: Index) -> "Value":
        return self.builder.compare("ne", self, other)


# These three serve arithmetic that is done now if it can be, and otherwise by the generated code.
Amount = TypeVar("Amount", bound=Index)


def pick(condition: "Value | bool", chosen: Amount, otherwise: Amount) -> Amount:
    if not isinstance(condition, Value):
        return chosen if condition else otherwise
    b = condition.builder
    return cast(Amount, b.select(condition, b.constant(I64, chosen), otherwise))


def lesser(first: Amount, second: Amount) -> Amount:
    return pick(operator.lt(first, second), first, second)


def greater(first: Amount, second: Amount) -> Amount:
    return pick(operator.lt(first, second), second, first)


class Iteration:
    """`values` enter an iteration. Its body assigns those that leave it, which also outlive the loop."""

    def __init__(self, index: Index, values: Sequence[Value]) -> None:
        self.index, self.values = index, list(values)


class Builder:
    """The body of one function. An instruction without effects is emitted once, and reused while in scope."""

    def __init__(self, prefix: str = "v") -> None:
        self._prefix = f"%{prefix}"
        self.lines: list[str] = ["entry:"]
        self.declarations: set[str] = set()
        self.block = "entry"
        self._known: dict[str, Value] = {}
        self._count = 0

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def effect(self, type: Type, instruction: str) -> Value:
        value = Value(self, type, self.fresh(self._prefix))
        self.lines.append(instruction if type == VOID else f"{value.name} = {instruction}")
        return value

    def pure(self, type: Type, instruction: str) -> Value:
        value = self._known.get(instruction)
        if value is None:
            value = self._known[instruction] = self.effect(type, instruction)
        return value

    def constant(self, type: Type, value: "Value | float | Sequence[float]") -> Value:
        if isinstance(value, Value):
            return value
        if isinstance(value, Sequence):
            return Value(self, type, f"<{', '.join(f'{type.element} {_literal(type, v)}' for v in value)}>")
        literal = _literal(type, value)
        return Value(self, type, f"splat ({type.element} {literal})" if type.lanes else literal)

    def binary(self, opcode: str, left: Value, right: Value | float) -> Value:
        return self.pure(left.type, f"{opcode} {left}, {self.constant(left.type, right).name}")

    def compare(self, predicate: str, left: Value, right: Value | float) -> Value:
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.pure(
            I1.times(left.type.lanes), f"{opcode} {predicate} {left}, {self.constant(left.type, right).name}"
        )

    def select(self, condition: Value, chosen: Value, otherwise: Value | float) -> Value:
        return self.pure(
            chosen.type, f"select {condition}, {chosen}, {self.constant(chosen.type, otherwise)}"
        )

    def convert(self, opcode: str, value: Value, element: Type) -> Value:
        """Each lane converted to the type of `element`."""
        type = element.times(value.type.lanes)
        return value if type == value.type else self.pure(type, f"{opcode} {value} to {type}")

    def bitcast(self, value: Value, type: Type) -> Value:
        return value if type == value.type else self.pure(type, f"bitcast {value} to {type}")

    def freeze(self, value: Value) -> Value:
        """With some fixed number in each lane that was left undefined."""
        return self.pure(value.type, f"freeze {value}")

    def call(self, name: str, result: Type, *args: Value, pure: bool = True) -> Value:
        self.declarations.add(f"declare {result} @{name}({', '.join(str(arg.type) for arg in args)})")
        return (self.pure if pure else self.effect)(
            result, f"call {result} @{name}({', '.join(map(str, args))})"
        )

    def intrinsic(self, name: str, first: Value, *rest: Value | float) -> Value:
        """One of LLVM's functions whose arguments and result are all of one type."""
        others = (self.constant(first.type, arg) for arg in rest)
        return self.call(f"llvm.{name}.{first.type.suffix}", first.type, first, *others)

    def shuffle(self, lanes: Sequence[int], first: Value, second: Value | None = None) -> Value:
        """The given lanes of `first` and `second` laid end to end. Lane -1 is any value."""
        if len(lanes) == first.type.lanes and all(lane in (place, -1) for place, lane in enumerate(lanes)):
            return first
        mask = ", ".join("i32 poison" if lane < 0 else f"i32 {lane}" for lane in lanes)
        other = second or f"{first.type} poison"
        return self.pure(
            first.type.times(len(lanes)), f"shufflevector {first}, {other}, <{len(lanes)} x i32> <{mask}>"
        )

    def splat(self, scalar: Value, lanes: int) -> Value:
        type = scalar.type.times(lanes)
        first = self.pure(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.pure(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, vector: Value, place: int) -> Value:
        return self.pure(vector.type.times(0), f"extractelement {vector}, i32 {place}")

    def address(self, pointer: Value, offset: Index, element: Type = I8) -> Value:
        if isinstance(offset, int) and offset == 0:
            return pointer
        index = self.constant(I64, offset)
        return self.pure(PTR.times(index.type.lanes), f"getelementptr {element}, {pointer}, {index}")

    def load(self, type: Type, pointer: Value, metadata: str = "") -> Value:
        """From memory that this function does not change."""
        return self.pure(type, f"load {type}, {pointer}, align 1{metadata}")

    def store(self, value: Value, pointer: Value) -> None:
        self.lines.append(f"store {value}, {pointer}, align 1")

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def leave(self) -> None:
        self.lines.append("ret void")
        self.start_block(self.fresh("unreached"))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is not reused after it."""
        known = self._known.copy()
        yield
        self._known = known

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self.lines.append(f"br {condition}, label %{inside}, label %{after}")
        self.start_block(inside)
        with self.scope():
            yield
        self.lines.append(f"br label %{after}")
        self.start_block(after)

    def seldom(self, condition: Value, usual: list[Value], instead: Callable[[], list[Value]]) -> list[Value]:
        """`usual`, or if `condition` holds what `instead` emits, which is laid out of the way."""
        before, inside, after = self.block, self.fresh("seldom"), self.fresh("after")
        odds = '!prof !{!"branch_weights", i32 1, i32 1000000}'
        self.lines.append(f"br {condition}, label %{inside}, label %{after}, {odds}")
        self.start_block(inside)
        with self.scope():
            others, last = instead(), self.block
        self.lines.append(f"br label %{after}")
        self.start_block(after)
        return [
            self.effect(a.type, f"phi {a.type} [{a.name}, %{before}], [{b.name}, %{last}]")
            for a, b in zip(usual, others, strict=True)
        ]

    @contextmanager
    def loop(
        self,
        start: Index,
        stop: Index,
        step: int = 1,
        values: Sequence[Value] = (),
        may_be_empty: bool = False,
    ) -> Iterator[Iteration]:
        """Runs at least once, unless it may be empty."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step and not may_be_empty:
            yield Iteration(start, values)
            return
        before, head, after = self.block, self.fresh("loop"), self.fresh("after")
        entering = [self.constant(I64, start), *values]
        phis = [Value(self, value.type, self.fresh(self._prefix)) for value in entering]
        guard = f"{entering[0] < stop}, label %{head}, label %{after}" if may_be_empty else f"label %{head}"
        self.lines.append(f"br {guard}")
        self.start_block(head)
        place, loop = len(self.lines), Iteration(phis[0], phis[1:])
        with self.scope():
            yield loop
            following = self.binary("add nsw", phis[0], step)
            self.lines.append(f"br {following < stop}, label %{head}, label %{after}")
        self.lines[place:place] = (
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            for phi, first, later in zip(phis, entering, [following, *loop.values], strict=True)
        )
        last = self.block
        self.start_block(after)
        if may_be_empty:
            loop.values = [
                self.effect(
                    first.type, f"phi {first.type} [{first.name}, %{before}], [{later.name}, %{last}]"
                )
                for first, later in zip(values, loop.values, strict=True)
            ]

    def body(self) -> str:
        return "\n".join(self.lines)


def _literal(type: Type, value: float) -> str:
    if type.is_float:
        width = {"half": "e", "float": "f", "double": "d"}[type.element]
        return "0x" + struct.pack(">d", *struct.unpack(width, struct.pack(width, value))).hex()
    if type.element == "ptr":
        return "null"
    half = 1 << (type.bits - 1)
    return str(bool(value)).lower() if type.bits == 1 else str((int(value) + half) % (2 * half) - half)
