"""One compute shader in the making: its threads, and the buffers that it binds."""

from collections.abc import Collection, Sequence

from nnapy.compiler.faults import Fault
from nnapy.compiler.ir.expr import BOOL, INT32
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.drivers.vulkan.shaders.builder import Builder, Index, Value
from nnapy.drivers.vulkan.shaders.spirv import (
    BOOLEAN,
    F32,
    I32,
    U32,
    BuiltIn,
    Capability,
    Decoration,
    Storage,
    Type,
)
from nnapy.drivers.vulkan.target import Target
from nnapy.graph import DType

# Where a run keeps the first index that it finds out of range.
FAULT = RawBuffer(INT32, len(Fault._fields), external=True)
# Each binding has one push constant, and Vulkan promises room for this many.
MOST_BINDINGS = 32
QUAD = 4


def most_bindings(target: Target) -> int:
    return min(target.bindings, MOST_BINDINGS)


def stored_type(dtype: DType) -> Type:
    return Type("u" if dtype.kind in "bc" else dtype.kind, 8 * dtype.itemsize)


def register_type(dtype: DType) -> Type:
    """Narrow numbers are widened, because many devices can only load and store them."""
    if dtype == BOOL:
        return BOOLEAN
    return stored_type(dtype) if dtype.itemsize >= 4 else F32 if dtype.kind == "f" else I32


class Shader(Builder):
    """Buffers that are `moved` start at an element which each dispatch gives in a push constant."""

    def __init__(self, target: Target, moved: Collection[RawBuffer] = ()) -> None:
        super().__init__()
        self.target, self.moved = target, moved
        self.bindings: dict[RawBuffer, int] = {}
        self._arrays: dict[tuple[RawBuffer, Type], int] = {}
        self._starts = 0
        self.threads, self.grid = 1, (1, 1)
        if target.preserves_nan:
            self.capabilities.add(Capability.PRESERVE_NAN)

    def launch(self, groups: int, threads: int) -> tuple[Value, Value]:
        """The number of this workgroup, and of this thread in it. A few surplus groups may run."""
        rows = -(-groups // self.target.groups_per_axis)
        self.threads, self.grid = threads, (-(-groups // rows), rows)
        place = self.built_in(BuiltIn.WORKGROUP_ID, U32.times(3))
        group = place.lane(0) if rows == 1 else place.lane(1) * self.grid[0] + place.lane(0)
        self._unseen_zero = place.lane(2)
        return group, self.built_in(BuiltIn.LOCAL_INDEX)

    def hidden(self, type: Type, value: float) -> Value:
        """A float that the device's compiler cannot see. Mesa folds x × 0 to 0, even if told to keep NaN."""
        scalar = (self._unseen_zero | self.constant(F32, value).bitcast(U32)).bitcast(F32).to(type)
        return self.vector([scalar] * type.lanes)

    def built_in(self, which: BuiltIn, type: Type = U32) -> Value:
        variable = self.variable(Storage.INPUT, self.type(type))
        self.decorate(variable, Decoration.BUILT_IN, which)
        return self.pure("Load", type, variable)

    def finish(self) -> bytes:
        return self.binary(self.threads)

    def address(self, view: View, index: Sequence[Index]) -> Value:
        """The number in its buffer of the element of `view` at `index`."""
        terms = [at * stride for at, stride in zip(index, view.strides, strict=True) if stride]
        # The constants go last, so that neighbouring elements share the rest.
        return self.lifted(sum(sorted([*terms, view.offset], key=lambda term: isinstance(term, int))))

    def is_aligned(self, view: View, axis: int, count: int = QUAD) -> bool:
        """Whether every `count` elements along `axis`, from a multiple of `count`, can be moved as one."""
        others = (*view.strides[:axis], *view.strides[axis + 1 :], view.offset)
        return (
            view.strides[axis] == 1 and not any(n % count for n in others) and view.buffer not in self.moved
        )

    def load(self, buffer: RawBuffer, type: Type, place: Index, is_written: bool = False) -> Value:
        """Item number `place` of the buffer, seen as an array of `type`."""
        return self.pure("Load", type, self._item(buffer, type, place, is_written))

    def store(self, buffer: RawBuffer, place: Index, value: Value) -> None:
        self.emit("Store", self._item(buffer, value.type, place, is_written=True), value.id)

    def element(self, buffer: RawBuffer, place: Index, lanes: int = 1) -> Value:
        """As it is held in registers."""
        loaded = self.load(buffer, stored_type(buffer.dtype).times(lanes), place)
        return (loaded.to(U32) if buffer.dtype == BOOL else loaded).to(register_type(buffer.dtype))

    def set_element(self, buffer: RawBuffer, place: Index, value: Value) -> None:
        self.store(
            buffer, place, (value.to(U32) if buffer.dtype == BOOL else value).to(stored_type(buffer.dtype))
        )

    def _item(self, buffer: RawBuffer, type: Type, place: Index, is_written: bool) -> int:
        binding = self.bindings.setdefault(buffer, len(self.bindings))
        if (buffer, type) not in self._arrays:
            self._arrays[buffer, type] = array = self.variable(Storage.BUFFER, self.block(type))
            self.decorate(array, Decoration.DESCRIPTOR_SET, 0)
            self.decorate(array, Decoration.BINDING, binding)
            if not is_written:
                self.decorate(array, Decoration.NON_WRITABLE)
        if buffer in self.moved:
            self._starts = self._starts or self.variable(
                Storage.PUSH_CONSTANT, self.block(U32, MOST_BINDINGS)
            )
            start = self.pointer(Storage.PUSH_CONSTANT, U32, self._starts, 0, binding)
            place = self.pure("Load", U32, start) + place
        return self.pointer(Storage.BUFFER, type, self._arrays[buffer, type], 0, place)
