"""Lays a contraction's weights out as whole vectors, in the order that its kernel reads them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import INT8
from nnapy.compiler.ir.view import View
from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.cpu.codegen.ir import Type
from nnapy.drivers.cpu.codegen.kernels.contraction.tiling import Problem, best_tile
from nnapy.drivers.cpu.codegen.kernels.job import likely
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import is_open

Repeats = tuple[tuple[int, frozenset[int]], ...]


class Packed(NamedTuple):
    """A contraction whose weights are [*rows, vector, step], each a whole vector, and whose zeros are 0.

    A lane holds `group` consecutive elements of the depth, and `parts` neighbouring lanes continue one
    sum, so that a few channels can still fill a vector. The bias is [*rows, vector].
    """

    x: View
    weights: View
    bias: View
    group: int
    parts: int
    # The last steps of the weights go over earlier ones again: which step, and which vectors need it.
    repeats: Repeats = ()

    def reads(self) -> list[View]:
        return [self.x, self.weights, self.bias]

    def with_views(self, change: Callable[[View], View]) -> "Packed":
        return self._replace(x=change(self.x), weights=change(self.weights), bias=change(self.bias))


def group_of(x: View, processor: Processor) -> int:
    return {1: 4, 2: TARGETS[processor.target].word_group, 4: 1}[x.dtype.itemsize]


def best_parts(x: View, weights: View, rank: int, processor: Processor) -> int:
    target, inner, channels = TARGETS[processor.target], x.shape[-1], weights.shape[-1]
    shared = likely(math.prod(x.shape[:rank]) // math.prod(weights.shape[:rank]))
    if x.strides[-1] != 1 or is_open(*weights.shape[rank:]) or (channels % target.lanes == 0 and shared > 4):
        return 1

    def cycles(parts: int) -> float:
        steps = math.prod(x.shape[rank:-1]) * ceil_div(inner, group_of(x, processor) * parts)
        problem = Problem(
            processor,
            lengths=[shared],
            shared_rows=shared,
            row_bytes=0,
            vectors=ceil_div(channels * parts, target.lanes),
            steps=steps,
            parts=parts,
            result_cycles=target.costs.typical_formula,
            spare_registers=target.spare_registers(Type.of(x.dtype)),
        )
        return best_tile(problem).cycles * (target.costs.split_sums if parts > 1 else 1)

    return min((1 << power for power in range(target.lanes.bit_length())), key=cycles)


def laid_out(emit: Emitter, x: View, weights: View, bias: Array, parts: int, processor: Processor) -> Packed:
    """Weights are [*rows, *depth, channel] and the bias [*rows, channel], with one row where rows share.

    One step's vector, for channels a and b, depths 0 to 7, four lanes, a group of 4 and 2 parts:

        weights   | a0 a1 a2 a3 | a4 a5 a6 a7 | b0 b1 b2 b3 | b4 b5 b6 b7 |
        input     | x0 x1 x2 x3 | x4 x5 x6 x7 | x0 x1 x2 x3 | x4 x5 x6 x7 |
        start     |  bias of a  |      0      |  bias of b  |      0      |

    All the steps of one vector lie together, so that a panel of any width reads each of its vectors in order.
    """
    lanes, group = TARGETS[processor.target].lanes, group_of(x, processor)
    rows, channels = weights.shape[: bias.ndim - 1], weights.shape[-1]
    distinct, outer, inner = math.prod(rows), math.prod(x.shape[len(rows) : -1]), x.shape[-1]
    steps, each = ceil_div(inner, group * parts), lanes // parts
    vectors = ceil_div(channels, each)
    widths = [(0, 0), (0, 0), (0, steps * group * parts - inner), (0, vectors * each - channels)]
    padded = emit.pad(emit.reshape(weights, (distinct, outer, inner, channels)), widths, 0)
    split = emit.reshape(padded, (distinct, outer, steps, parts * group, vectors, each))
    ordered = emit.copy(split.transpose((0, 4, 1, 2, 5, 3))).regroup(2, 6, (outer * steps, lanes * group))
    ordered, repeats = _in_bytes(ordered) if ordered.dtype.itemsize > x.dtype.itemsize else (ordered, ())
    # The bias has one element along each open axis.
    starts = np.zeros((*bias.shape[:-1], aligned(bias.shape[-1], each), parts), bias.dtype)
    starts[..., : bias.shape[-1], 0] = bias
    sums = View.constant(starts.reshape(*bias.shape[:-1], -1, lanes)).along(-1, 0)
    # The steps of an unrolled loop share their weights, and should in the cache too.
    firsts, shape = ordered.interned().along(-1, 0).regroup(0, 1, rows), (*x.shape[: len(rows)], vectors)
    return Packed(
        x, firsts.broadcast((*shape, firsts.shape[-1])), sums.broadcast(shape), group, parts, repeats
    )


def _in_bytes(ordered: View) -> tuple[View, Repeats]:
    """Weights that need nine bits as int8. What does not fit goes to further steps.

    A weight of 200 is 127 in its own step and 73 in a repeat, whose other weights are mostly zero.
    """
    rest = ordered.array()
    layers, steps = [], np.arange(rest.shape[2])
    repeats: list[tuple[int, frozenset[int]]] = []
    while steps.size:
        layers.append(rest.clip(-128, 127))
        rest = rest - layers[-1]
        wanted = rest.any((0, 3))
        again = wanted.any(0)
        steps, rest = steps[again], rest[:, :, again]
        repeats += zip(
            steps.tolist(), (frozenset(np.flatnonzero(w).tolist()) for w in wanted.T[again]), strict=True
        )
    return View.constant(np.concatenate(layers, axis=2, dtype=INT8, casting="unsafe")), tuple(repeats)
