"""Moves vectors to and from any fixed pattern of addresses, and across lanes, in few instructions."""

from collections.abc import Callable, Iterator, Sequence

from nnapy.drivers.cpu.codegen.ir import I1, I64, VOID, Type, Value
from nnapy.drivers.cpu.codegen.targets.base import concatenate, gather, pairs
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph.size import apart, is_open

# For each lane, its distance in elements from a pointer, or None if the lane is not in use.
Offsets = Sequence[int | None]
# How far past the elements that it needs a load from the arena or the constants may read.
OVERREAD_BYTES = 512


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def read(f: Routine, pointer: Value, element: Type, offsets: Offsets, may_overread: bool) -> Value:
    if is_open(*offsets):
        vector, count = f.constant(element.times(len(offsets)), 0), len(offsets)
        for start, own in _by_start(f, pointer, element, offsets):
            order = [lane if offset is None else count + lane for lane, offset in enumerate(own)]
            part = read(f, start, element, own, may_overread)
            vector = part if None not in own else f.shuffle(order, vector, part)
        return vector
    lanes, wanted = len(offsets), sorted({offset for offset in offsets if offset is not None})
    if len(wanted) == 1:
        return f.splat(f.load(element, f.address(pointer, wanted[0], element)), lanes)
    span = wanted[-1] - wanted[0] + 1
    pieces = [(first, count) for _, first, count in _runs(wanted)]
    width = power_of_two(max(count for _, count in pieces))
    if span <= 2 * lanes or width == 1 or width * len(pieces) > 2 * lanes:
        if span > 4 * lanes:
            addresses = f.address(
                pointer, f.constant(I64.times(lanes), [offset or 0 for offset in offsets]), element
            )
            return gather(f, element.times(lanes), addresses, [offset is not None for offset in offsets])
        pieces, width = [(wanted[0], span)], power_of_two(span)
    loaded = [
        read_first(f, f.address(pointer, first, element), element.times(width), count, may_overread)
        for first, count in pieces
    ]
    places = {
        first + i: width * piece + i for piece, (first, count) in enumerate(pieces) for i in range(count)
    }
    return f.shuffle([-1 if offset is None else places[offset] for offset in offsets], concatenate(loaded))


def read_first(f: Routine, pointer: Value, type: Type, count: int, may_overread: bool) -> Value:
    """A vector of which only the first `count` lanes matter."""
    if count == type.lanes or may_overread:
        return f.load(type, pointer)
    if f.target.masks_memory:
        return read_masked(f, pointer, _first_lanes(f, count, type.lanes), f.constant(type, 0))
    return f.shuffle([*range(count), *[-1] * (type.lanes - count)], f.load(type.times(count), pointer))


def read_masked(f: Routine, pointer: Value, mask: Value, otherwise: Value) -> Value:
    return f.call(f"llvm.masked.load.{otherwise.type.suffix}.p0", otherwise.type, pointer, mask, otherwise)


def write(f: Routine, pointer: Value, vector: Value, offsets: Offsets) -> None:
    if is_open(*offsets):
        for start, own in _by_start(f, pointer, vector.type.times(0), offsets):
            write(f, start, vector, own)
        return
    for lane, offset, count in _runs(offsets):
        address, lanes = f.address(pointer, offset, vector.type.times(0)), [*range(lane, lane + count)]
        width = power_of_two(count)
        if count == width or not f.target.masks_memory:
            f.store(f.shuffle(lanes, vector), address)
        else:
            part = f.shuffle(lanes + [-1] * (width - count), vector)
            name = f"llvm.masked.store.{part.type.suffix}.p0"
            f.call(name, VOID, part, address, _first_lanes(f, count, width), pure=False)


def folded(vectors: Sequence[Value], parts: int, combine: Callable[[Value, Value], Value]) -> list[Value]:
    """Combines every `parts` neighbouring lanes into one, and packs the results together in order."""
    f, lanes = vectors[0].builder, vectors[0].type.lanes
    for _ in range(parts.bit_length() - 1):
        vectors = [
            combine(*(f.shuffle(range(odd, 2 * lanes, 2), *pair) for odd in (0, 1)))
            for pair in pairs(vectors)
        ]
    return list(vectors)


def zipped(first: Value, second: Value, unit: int, block: int) -> list[Value]:
    """Alternates `unit` lanes of each vector, within each `block` of lanes: low halves, then high."""
    lanes = first.type.lanes
    return [
        first.builder.shuffle(
            [
                source + start + half + group + lane
                for start in range(0, lanes, block)
                for group in range(0, block // 2, unit)
                for source in (0, lanes)
                for lane in range(unit)
            ],
            first,
            second,
        )
        for half in (0, block // 2)
    ]


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Of as many vectors as each has lanes."""
    count = len(vectors)
    for _ in range(count.bit_length() - 1):
        halves = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
        vectors = [vector for first, second in halves for vector in zipped(first, second, 1, count)]
    return list(vectors)


def numbers(f: Routine, element: Type, offsets: Offsets) -> Value:
    """The offsets as a vector."""
    vector = f.constant(element.times(len(offsets)), [apart(offset or 0)[1] for offset in offsets])
    for lane, offset in enumerate(offsets):
        if offset is not None and is_open(offset):
            value = f.convert("trunc", f.constant(I64, f.size(offset)), element)
            vector = f.pure(vector.type, f"insertelement {vector}, {value}, i32 {lane}")
    return vector


def _by_start(f: Routine, pointer: Value, element: Type, offsets: Offsets) -> Iterator[tuple[Value, Offsets]]:
    """The groups of lanes that lie a known distance apart, each with a pointer of its own."""
    groups: dict[int, list[int | None]] = {}
    for lane, offset in enumerate(offsets):
        if offset is not None:
            moving, fixed = apart(offset)
            groups.setdefault(moving, [None] * len(offsets))[lane] = fixed
    return ((f.address(pointer, f.size(moving), element), own) for moving, own in groups.items())


def _first_lanes(f: Routine, count: int, lanes: int) -> Value:
    return f.constant(I1.times(lanes), [lane < count for lane in range(lanes)])


def _runs(offsets: Offsets) -> list[tuple[int, int, int]]:
    """The first lane, first offset and length of each stretch of lanes that are neighbours in memory."""
    runs: list[tuple[int, int, int]] = []
    for lane, offset in enumerate(offsets):
        if offset is None:
            continue
        if runs and lane - runs[-1][0] == offset - runs[-1][1] == runs[-1][2]:
            runs[-1] = (*runs[-1][:2], runs[-1][2] + 1)
        else:
            runs.append((lane, offset, 1))
    return runs
