"""Operations that rank, find or look up values, and the steps that other rules build on for that."""

import numpy as np

from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Combine,
    Expr,
    const,
    coordinate,
    extremes,
    load,
    select,
)
from nnapy.compiler.ir.procedures import ABSENT, Finding, Matching, Ranking, Running, Scattering, key_of
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.checking import offset_of
from nnapy.compiler.lowering.rules.movement import joined
from nnapy.graph import Op, Operand, Shape
from nnapy.graph.size import Span, at_most, is_open, larger, smaller
from nnapy.ops import lookup, reduction, searching

# Where NaN stands among the keys of floats.
FIRST, LAST = 2**31 - 1, ABSENT + 1


def ordered(value: Expr, nan: int) -> Expr:
    """An int32 or int64 that compares as `value` does."""
    if value.dtype.kind == "f":
        return select(value.differs(value), nan, key_of(value.cast(FLOAT32)))
    if value.dtype.itemsize < 4 or value.dtype.kind == "i":
        return value.cast(np.promote_types(value.dtype, INT32))
    signed = INT32 if value.dtype.itemsize == 4 else INT64
    return value.bitcast(signed) ^ extremes(signed)[0]


def ranked(emit: Lowering, keys: Expr, shape: Shape, count: int) -> View:
    """The positions of the `count` greatest keys along the last axis, the first of equals first."""
    view = emit.dense(emit.map(keys, shape))
    if view.is_constant and not is_open(*shape, count):
        return View.constant(np.argsort(~view.array(), stable=True)[..., :count].astype(INT32))
    return emit.procedure(Ranking(), INT32, (*shape[:-1], count), view)


def taken(emit: Lowering, view: View, positions: View) -> View:
    """view[*rows, n, *rest] at positions[*rows, k], which must lie within it unless it is empty."""
    axis = positions.rank - 1
    spread = positions.expand(axis + 1, *view.shape[axis + 1 :])
    if not view.size:
        return emit.map(const(0, view.dtype), spread.shape)
    if not at_most(smaller(positions.shape[axis], 1), length := view.shape[axis]):
        widths = [(0, larger(1 - length, 0) * (at == axis)) for at in range(view.rank)]
        view = emit.pad(view, widths, 0)
    first = view.restride(spread.shape, (*view.strides[:axis], 0, *view.strides[axis + 1 :]))
    return emit.map(load(first, offset_of(load(spread), view.strides[axis], view)), spread.shape)


def running(emit: Lowering, combine: Combine, terms: Expr, length: int) -> View:
    lines = emit.map(terms, (length,)).expand(1, 1)
    return emit.procedure(Running(combine), terms.dtype, lines.shape, lines).along(1, 0)


def counted(emit: Lowering, flags: Expr, shape: Shape) -> View:
    """How many are set along the last axis."""
    return emit.reduce("add", flags.cast(INT32), shape, [-1]).along(-1, 0)


def changes(emit: Lowering, vector: View) -> Expr:
    """Whether each element differs from the one before. The first may count as either."""
    return load(vector).differs(load(emit.pad(vector, [(1, 0)], 0).select(slice(vector.size))))


def run_starts(emit: Lowering, vector: View) -> View:
    """For each element, where its run of equal neighbours starts."""
    return running(emit, "max", select(changes(emit, vector), coordinate(vector.shape, 0), 0), vector.size)


def _top_k(op: reduction.TopK, emit: Lowering, outs: list[Operand], x: Held) -> list[Held]:
    positions = ranked(emit, ordered(to_real(load(x.view), None, x.shape), FIRST), x.shape, op.k)
    values = emit.converted(x.seen_as(taken(emit, x.view, positions)), outs[0])
    return [values, emit.store(load(positions), positions.shape, outs[1])]


def _where(op: Op, emit: Lowering, outs: list[Operand], x: Held) -> list[Held]:
    (rows, rank), stored = outs[0].dims, to_real(x.stored(), None, x.shape)
    flags = emit.dense(emit.map(stored.cast(BOOL), x.shape))
    if not rank:
        return [Held.of(View.new(outs[0].dtype, (1, 0)), outs[0]), emit.store(load(flags), (), outs[1])]
    found = emit.procedure(Finding(), np.promote_types(outs[0].dtype, INT32), (1 + rows * rank,), flags)
    coordinates = found.select(slice(1, None)).regroup(0, 1, (rows, rank))
    return [
        emit.store(load(coordinates), (rows, rank), outs[0]),
        emit.store(load(found.select(0)), (), outs[1]),
    ]


def _firsts(emit: Lowering, keys: View) -> View:
    return emit.procedure(Matching(), INT32, keys.shape, emit.dense(keys))


def _unique(op: Op, emit: Lowering, outs: list[Operand], x: Held) -> list[Held]:
    (length,) = x.shape
    firsts = _firsts(emit, emit.map(ordered(to_real(load(x.view), None, x.shape), FIRST), x.shape))
    is_first = load(firsts).equals(coordinate(x.shape, 0))
    numbers = emit.map(load(running(emit, "add", is_first.cast(INT32), length)) - 1, x.shape)
    start, slots = (
        View.constant(np.zeros((), x.view.dtype)),
        emit.map(select(is_first, load(numbers), -1), x.shape),
    )
    views = start, slots, x.view.expand(1, 1)
    values = emit.procedure(Scattering(None), x.view.dtype, (length, 1), *views).along(1, 0)
    return [
        x.seen_as(values),
        emit.store(load(taken(emit, numbers, firsts)), x.shape, outs[1]),
        Held.of(counted(emit, is_first, x.shape), outs[2]),
    ]


def _reached(emit: Lowering, rising: View, values: Expr, shape: Shape) -> Expr:
    """How many of `rising` each value is not below, by halving."""
    count, length = const(0, INT32), rising.size
    for bit in reversed(range(length.bit_length())):
        probe = (count + (1 << bit)).min(length)
        entry = load(rising.select(0).broadcast(shape), offset_of(probe - 1, rising.strides[0], rising))
        count = load(emit.map(select(values < entry, count, probe), shape))
    return count


def _bucketize(op: searching.Bucketize, emit: Lowering, out: Operand, x: Held) -> Held:
    """Each boundary becomes the least value of the input's type that reaches it."""
    values, exact = x.real(), np.array(op.boundaries, float)
    if values.dtype.kind == "f":
        near = exact.astype(FLOAT32)
        boundaries = np.where(near < exact, np.nextafter(near, np.float32(np.inf)), near)
    else:
        low, high = extremes(values.dtype)
        whole = [int(np.ceil(each)) if each > low else low for each in exact.tolist() if each <= high]
        boundaries = np.array(whole, values.dtype)
    return emit.store(_reached(emit, View.constant(boundaries), values, x.shape), x.shape, out)


def _places(emit: Lowering, wanted: View, keys: View) -> View:
    """Where each is first among the keys, or anywhere if it is not."""
    if keys.is_constant and not keys.is_open:
        distinct, firsts = np.unique(keys.array(), return_index=True)
        last = (_reached(emit, View.constant(distinct), load(wanted), wanted.shape) - 1).max(0)
        return taken(emit, View.constant(firsts.astype(INT32)), emit.map(last, wanted.shape))
    firsts_of_all = _firsts(emit, joined(emit, [keys, wanted], 0))
    first = load(firsts_of_all.select(Span(keys.size, wanted.size)))
    return emit.map(select(first < keys.size, first, 0), wanted.shape)


def _hashtable(
    op: Op, emit: Lowering, outs: list[Operand], wanted: Held, keys: Held, rows: Held
) -> list[Held]:
    shape, places = wanted.shape, _places(emit, wanted.view, keys.view)
    is_found = load(taken(emit, keys.view, places)).equals(load(wanted.view))
    hits = emit.map(is_found & (const(keys.view.size, INT32) > 0), shape)
    found = rows.seen_as(taken(emit, rows.view, places))
    values = select(load(hits.expand(1, *found.shape[1:])), found.stored(), 0).cast(outs[0].dtype)
    return [
        Held.of(emit.map(values, found.shape), outs[0]),
        Held.of(emit.map(load(hits).cast(outs[1].dtype), shape), outs[1]),
    ]


RULES: Rules = {
    reduction.TopK: _top_k,
    searching.Where: _where,
    searching.Unique: _unique,
    searching.Bucketize: _bucketize,
    lookup.HashtableLookup: _hashtable,
}
