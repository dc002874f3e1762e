"""The procedures that choose positions."""

import math

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT32, INT64, Expr, accumulator
from nnapy.compiler.ir.procedures import ABSENT, Finding, Ranking, Suppression, key_of, score_of
from nnapy.compiler.passes.elementary import expand
from nnapy.drivers.cpu.codegen.ir import FLOAT, I1, I8, I32, I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow, Variable
from nnapy.drivers.cpu.codegen.kernels.procedures.job import RowByRow
from nnapy.drivers.cpu.codegen.kernels.procedures.sorting import DIGITS, sort, sorting_cycles
from nnapy.drivers.cpu.codegen.kernels.procedures.tournament import Tournament, node_count
from nnapy.drivers.cpu.codegen.vectors.bundle import Bundle, grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph.size import at_most, is_open, typical

# To find a tournament's winner and replace it.
ROUND_CYCLES = 200
FLAGS_AT_ONCE, SHORT_LINE = 64, 8


class Rank(RowByRow[Ranking]):
    name = "rank"
    own_axes = 1

    def row_cycles(self) -> float:
        return typical(self.views[0].shape[-1]) / 2 + typical(self.shape[-1]) * ROUND_CYCLES

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        """By sorting, if so many are wanted that it is quicker. The least possible keys cost no rounds."""
        f, (view,) = flow.f, self.views
        type, keys, count, wanted = Type.of(view.dtype), f.element(view, row), view.shape[-1], self.shape[-1]
        budget = sorting_cycles(count, type)
        if at_most(wanted * ROUND_CYCLES, budget):
            self._by_tournament(flow, row)
            return
        rounds = flow.variable(0)
        with flow.when(flow.integer(wanted * ROUND_CYCLES - budget) > 0), flow.each(0, count) as at:
            rounds.value += f.convert("zext", flow.read(type, keys, at).differs(-(2 ** (type.bits - 1))), I64)
        is_sorted = rounds.value * ROUND_CYCLES > flow.integer(budget)
        with flow.when(is_sorted):
            rooms = (view.dtype, 2 * count), (INT32, 2 * count), (INT64, DIGITS)
            order = sort(flow, type, keys, flow.integer(count), *(self.scratch(f, *room) for room in rooms))
            with flow.each(0, wanted) as at:
                f.store(flow.read(I32, order, at), f.element(self.out, [*row, at]))
        with flow.when(is_sorted ^ True):
            self._by_tournament(flow, row)

    def _by_tournament(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (view,) = flow.f, self.views
        type, keys, count, wanted = Type.of(view.dtype), f.element(view, row), view.shape[-1], self.shape[-1]
        tree = Tournament(flow, self.scratch(f, view.dtype, node_count(count)), type, keys, count)
        found = flow.variable(0)

        def choose(position: Value) -> None:
            f.store(f.convert("trunc", position, I32), f.element(self.out, [*row, found.value]))
            found.value += 1

        with flow.repeat(lambda: (found.value < f.size(wanted)) & tree.has_more()):
            choose(winner := tree.winner())
            tree.replace(winner, tree.least)
        # The tree cannot tell the least possible key from one that has left.
        at = flow.variable(0)
        with flow.repeat(lambda: (found.value < f.size(wanted)) & (at.value < f.size(count))):
            with flow.when(flow.read(type, keys, at.value).equals(tree.least)):
                choose(at.value)
            at.value += 1


class Suppress(RowByRow[Suppression]):
    """Lazily: only the leading candidate meets the kept boxes. If they lower its score, it queues again."""

    name = "suppress"
    own_axes = 2

    def row_cycles(self) -> float:
        return typical(self.views[0].shape[-1]) / 2 + typical(self.shape[-2]) * 2 * ROUND_CYCLES

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (keys, _, *images) = flow.f, self.views
        count, used = keys.shape[-1], flow.variable(0)
        if images:
            start = flow.variable(0)
            with flow.each(0, count) as at:
                following = f.intrinsic("smin", at + 1, flow.integer(count) - 1)
                own, other = (f.load(I32, f.element(images[0], [*row, each])) for each in (at, following))
                with flow.when(own.differs(other) | at.equals(following)):
                    self._search(flow, row, start.value, at + 1 - start.value, used)
                    start.value = at + 1
        else:
            self._search(flow, row, 0, count, used)
        with flow.each(used.value, self.shape[-2]) as slot:
            f.store(f.constant(I32.times(2), [0, ABSENT]), f.element(self.out, [*row, slot]))

    def _search(
        self, flow: ControlFlow, row: list[Value], start: Index, count: Index, used: Variable
    ) -> None:
        f, (keys, boxes, *_) = flow.f, self.views
        nodes = self.scratch(f, INT32, node_count(keys.shape[-1]))
        tree = Tournament(flow, nodes, I32, f.element(keys, [*row, start]), count)
        # A line for each coordinate of the kept boxes.
        lines = [self.scratch(f, FLOAT32, self.shape[-2] + self.target.lanes) for _ in range(4)]
        kept, raised_at = flow.variable(0), flow.variable(0)
        with flow.repeat(lambda: (kept.value < f.size(self.method.limit)) & tree.has_more()):
            if self.method.ceiling is not None:
                # A key in the tree must be no less than the score that it stands for.
                ceiling = int(np.float32(self.method.ceiling).view(INT32))
                with flow.when((tree.best.value < ceiling + 1) & raised_at.value.differs(kept.value)):
                    tree.change_all(lambda stale: f.intrinsic("smax", stale, ceiling))
                    raised_at.value = kept.value
            winner = tree.winner()
            position = winner + start
            box = [f.load(FLOAT, f.element(boxes, [*row, position, at])) for at in range(4)]
            key = self._lowered(flow, f.load(I32, f.element(keys, [*row, position])), box, lines, kept.value)
            is_kept = key.equals(tree.best.value)
            with flow.when(is_kept):
                for at, value in enumerate((f.convert("trunc", position, I32), key)):
                    f.store(value, f.element(self.out, [*row, used.value, at]))
                for line, coordinate in zip(lines, box, strict=True):
                    flow.write(coordinate, line, kept.value)
                kept.value, used.value = kept.value + 1, used.value + 1
            tree.replace(winner, f.select(is_kept, tree.least, key))

    def _lowered(
        self, flow: ControlFlow, key: Value, box: list[Value], lines: list[Value], kept: Value
    ) -> Value:
        """The key once each kept box has lowered its score, in the order that they were kept."""
        f, lanes, least = flow.f, self.target.lanes, self.method.least_score
        score = flow.variable(f.lane(_applied(f, score_of(accumulator(INT32)), f.splat(key, lanes)), 0))
        own, at = [f.splat(coordinate, lanes) for coordinate in box], flow.variable(0)
        is_alive = flow.variable(f.constant(I1, True))
        with flow.repeat(lambda: (at.value < kept) & is_alive.value):
            overlaps = _overlaps(f, own, [flow.read(FLOAT.times(lanes), line, at.value) for line in lines])
            is_box = flow.lanes_before(kept - at.value, lanes)
            factors = f.select(is_box, _applied(f, expand(self.method.decay), overlaps), 1)
            # A score only falls or only rises, so it is at its lowest after the first factor or the last.
            first = score.value * f.lane(factors, 0)
            with flow.when(flow.bits(f.compare("une", factors, 1)).differs(0)):
                name = f"llvm.vector.reduce.fmul.{factors.type.suffix}"
                score.value = f.call(name, FLOAT, score.value, factors)
            is_alive.value = f.compare("oge", first, least) & f.compare("oge", score.value, least)
            at.value += lanes
        lowered = _applied(f, key_of(accumulator(FLOAT32)), f.splat(score.value, lanes))
        return f.select(is_alive.value, f.lane(lowered, 0), ABSENT)


def _applied(f: Routine, formula: Expr, vector: Value) -> Value:
    """With `vector` as the accumulator."""
    bundle = Bundle(f, [0], grid(1, {0: f.target.lanes}))
    bundle.known[accumulator(FLOAT32 if vector.type.is_float else INT32)] = [vector]
    return bundle.vectors(formula)[0]


def _overlaps(f: Routine, a: list[Value], b: list[Value]) -> Value:
    """Intersection over union. No formula, whose fused products could move a tie with the threshold."""
    bounded, zero = f.target.bounded, f.constant(a[0].type, 0)
    height, width = (
        bounded(f, "max", bounded(f, "min", a[at + 2], b[at + 2]) - bounded(f, "max", a[at], b[at]), zero)
        for at in (0, 1)
    )
    own, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return f.binary("fdiv", height * width, own + other - height * width)


class Find(RowByRow[Finding]):
    name = "find"
    own_axes = 1

    def row_cycles(self) -> float:
        return typical(math.prod(self.views[0].shape[1:]))

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (flags,), type = flow.f, self.views, Type.of(self.out.dtype)
        out, found = f.element(self.out, row), flow.variable(0)

        def note(*index: Value) -> None:
            for axis, each in enumerate(index):
                flow.write(f.convert("trunc", each, type), out, found.value * len(index) + 1 + axis)

        def visit(start: Index, lanes: int) -> None:
            left = flow.variable(flow.bits(flow.read(I8.times(lanes), line, start).differs(0)))
            with flow.repeat(lambda: left.value.differs(0)):
                note(*outer, flow.lowest_bit(left.value) + start)
                found.value, left.value = found.value + 1, left.value & left.value - 1

        with flow.every(flags.shape[1:-1]) as outer:
            line = f.element(flags, [*row, *outer])
            if not is_open(flags.shape[-1]) and flags.shape[-1] <= SHORT_LINE:
                # Without a branch to mispredict: the next position overwrites one that is not set.
                for at in range(flags.shape[-1]):
                    note(*outer, flow.integer(at))
                    found.value += f.convert("zext", flow.read(I8, line, at).differs(0), I64)
            else:
                flow.in_vectors(flags.shape[-1], FLAGS_AT_ONCE, visit)
        flow.write(f.convert("trunc", found.value, type), out)
