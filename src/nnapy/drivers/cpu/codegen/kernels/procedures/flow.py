"""Variables, conditions and loops of any length, for code that reads what it has written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from nnapy.drivers.cpu.codegen.ir import I1, I32, I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.vectors.routine import Routine


class Variable:
    """Assign to `value`. It lives until the end of the block that made it."""

    def __init__(self, value: Value) -> None:
        self.value = value


class ControlFlow:
    """No IR pass runs that could take variables out of memory, so this writes their phi nodes itself."""

    def __init__(self, f: Routine) -> None:
        self.f = f
        self._variables: list[Variable] = []

    def integer(self, value: Index) -> Value:
        """Any number that is given to a flow may be an open size."""
        return self.f.constant(I64, self._sized(value))

    def _sized(self, value: Index) -> Index:
        return value if isinstance(value, Value) else self.f.size(value)

    def variable(self, value: Index) -> Variable:
        self._variables.append(Variable(self.integer(value)))
        return self._variables[-1]

    def read(self, type: Type, pointer: Value, index: Index = 0) -> Value:
        """From the element at `index` on, as the memory is now."""
        address = self.f.address(pointer, index, type.times(0))
        return self.f.effect(type, f"load {type}, {address}, align 1")

    def write(self, value: Value, pointer: Value, index: Index = 0) -> None:
        self.f.store(value, self.f.address(pointer, index, value.type.times(0)))

    def lanes_before(self, count: Value, lanes: int) -> Value:
        limit = self.f.convert("trunc", self.f.intrinsic("smin", count, lanes), I32)
        return self.f.constant(I32.times(lanes), range(lanes)) < self.f.splat(limit, lanes)

    def bits(self, mask: Value) -> Value:
        """An integer with a bit for each lane."""
        return self.f.convert("zext", self.f.bitcast(mask, Type(f"i{mask.type.lanes}")), I64)

    def lowest_bit(self, bits: Value) -> Value:
        return self.f.call("llvm.cttz.i64", I64, bits, self.f.constant(I1, True))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        f, count = self.f, len(self._variables)
        before, skipped = f.block, [variable.value for variable in self._variables]
        with f.when(condition):
            yield
            last = f.block
        del self._variables[count:]
        for variable, old in zip(self._variables, skipped, strict=True):
            if variable.value is not old:
                variable.value = f.effect(old.type, _phi(old, before, variable.value, last))

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """For as long as `condition` holds, which may be never."""
        f, variables = self.f, self._variables.copy()
        before, entering = f.block, [variable.value for variable in variables]
        head, body, after = f.fresh("while"), f.fresh("do"), f.fresh("after")
        f.lines.append(f"br label %{head}")
        f.start_block(head)
        place, phis = len(f.lines), [Value(f, value.type, f.fresh("%v")) for value in entering]
        for variable, phi in zip(variables, phis, strict=True):
            variable.value = phi
        f.lines.append(f"br {condition()}, label %{body}, label %{after}")
        f.start_block(body)
        with f.scope():
            yield
        f.lines.append(f"br label %{head}")
        for variable, phi, first in zip(variables, phis, entering, strict=True):
            f.lines.insert(place, f"{phi.name} = {_phi(first, before, variable.value, f.block)}")
            variable.value = phi
        self._variables = variables
        f.start_block(after)

    @contextmanager
    def each(self, start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
        index = self.variable(start)
        with self.repeat(lambda: index.value < self.integer(stop)):
            yield index.value
            index.value = self.f.binary("add nsw", index.value, step)
        self._variables.remove(index)

    @contextmanager
    def every(self, shape: Sequence[int]) -> Iterator[list[Value]]:
        with ExitStack() as loops:
            yield [loops.enter_context(self.each(0, length)) for length in shape]

    def in_vectors(self, length: Index, lanes: int, visit: Callable[[Index, int], None]) -> None:
        """Calls `visit` with the start and the lanes of each piece. No piece overlaps another."""
        length = self._sized(length)
        whole = length - (length & lanes - 1)
        if isinstance(whole, Value) or whole:
            with self.each(0, whole, lanes) as at:
                visit(at, lanes)
        if isinstance(length, Value):
            rest = self.integer(length - whole)
            for piece in (1 << bit for bit in reversed(range(lanes.bit_length() - 1))):
                with self.when((rest & piece).differs(0)):
                    visit(whole + (rest & -2 * piece), piece)
        elif length % lanes:
            visit(whole, length % lanes)


def _phi(first: Value, first_block: str, second: Value, second_block: str) -> str:
    return f"phi {first.type} [{first.name}, %{first_block}], [{second.name}, %{second_block}]"
