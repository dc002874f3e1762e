"""Finds the greatest of many keys again and again, while they change.

Each node of the tree holds the greatest of the sixteen below it, so a level costs a few vector instructions
and no branch that depends on the keys. The children of node n start at 16 × (n + 1), and those of the root
at 0. All leaves are at one depth, which makes the first of equal keys win.
"""

from collections.abc import Callable

from nnapy.drivers.cpu.codegen.ir import Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow
from nnapy.drivers.cpu.codegen.vectors.lanes import read_masked

FAN_BITS = 4
FAN = 1 << FAN_BITS


def node_count(keys: int) -> int:
    """At most. The levels above the leaves are laid out whole, though they may be nearly empty."""
    return 2 * keys + keys // (FAN - 1) + 2 * FAN


class Tournament:
    def __init__(self, flow: ControlFlow, nodes: Value, type: Type, keys: Value, count: Index) -> None:
        """Over a copy of `count` keys."""
        self.flow, self.f, self.nodes, self.block = flow, flow.f, nodes, type.times(FAN)
        self.count = flow.integer(count)
        # The key of what has left.
        self.least = self.f.constant(type, -(2 ** (type.bits - 1)))
        self._nothing = self.f.splat(self.least, FAN)
        self.best = flow.variable(self.least)
        leaves, room = flow.variable(0), flow.variable(FAN)
        with flow.repeat(lambda: room.value < self.count):
            leaves.value, room.value = _children(leaves.value), room.value * FAN
        self.leaves = leaves.value
        whole = self.count & -FAN
        with flow.each(0, whole, FAN) as at:
            flow.write(flow.read(self.block, keys, at), nodes, self.leaves + at)
        is_key = flow.lanes_before(self.count - whole, FAN)
        rest = read_masked(self.f, self.f.address(keys, whole, type), is_key, self._nothing)
        flow.write(rest, nodes, self.leaves + whole)
        self._play()

    def has_more(self) -> Value:
        return self.least < self.best.value

    def winner(self) -> Value:
        """The position of the first key that is the best."""
        flow, best = self.flow, self.f.splat(self.best.value, FAN)

        def among(first: Index) -> Value:
            return flow.lowest_bit(flow.bits(flow.read(self.block, self.nodes, first).equals(best))) + first

        node = flow.variable(among(0))
        with flow.repeat(lambda: node.value < self.leaves):
            node.value = among(_children(node.value))
        return node.value - self.leaves

    def replace(self, position: Value, key: Value) -> None:
        flow, f = self.flow, self.f
        node, self.best.value = flow.variable(position + self.leaves), key
        with flow.repeat(lambda: node.value >= 0):
            first = node.value & -FAN
            lane = f.splat(f.convert("trunc", node.value - first, key.type), FAN)
            is_own = f.constant(self.block, range(FAN)).equals(lane)
            siblings = flow.read(self.block, self.nodes, first)
            # Written whole, since a vector that is read soon after one lane was written has to wait.
            flow.write(f.select(is_own, f.splat(self.best.value, FAN), siblings), self.nodes, first)
            # The levels' maxima do not wait for each other if the new key joins last.
            others = self._greatest(f.select(is_own, self._nothing, siblings))
            node.value, self.best.value = self._parent(first), f.intrinsic("smax", others, self.best.value)

    def change_all(self, change: Callable[[Value], Value]) -> None:
        """Those that have left stay out."""
        with self.flow.each(self.leaves, self.leaves + self.count, FAN) as at:
            keys = self.flow.read(self.block, self.nodes, at)
            self.flow.write(self.f.select(keys.equals(self._nothing), keys, change(keys)), self.nodes, at)
        self._play()

    def _play(self) -> None:
        flow = self.flow
        level, count = flow.variable(self.leaves), flow.variable(self.count)
        with flow.repeat(lambda: level.value.differs(0)):
            above, blocks = (
                self._parent(level.value),
                self.f.binary("lshr", count.value + (FAN - 1), FAN_BITS),
            )
            flow.write(self._nothing, self.nodes, above + (blocks - 1 & -FAN))
            with flow.each(0, blocks) as block:
                keys = flow.read(self.block, self.nodes, level.value + block * FAN)
                flow.write(self._greatest(keys), self.nodes, above + block)
            level.value, count.value = above, blocks
        self.best.value = self._greatest(flow.read(self.block, self.nodes))

    def _parent(self, node: Value) -> Value:
        return self.f.binary("lshr", node, FAN_BITS) - 1

    def _greatest(self, keys: Value) -> Value:
        return self.f.call(f"llvm.vector.reduce.smax.{keys.type.suffix}", keys.type.times(0), keys)


def _children(node: Value) -> Value:
    return (node + 1) * FAN
