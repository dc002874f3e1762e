"""The cost model that shapes a contraction's tile of accumulators."""

import math
from collections.abc import Collection
from typing import NamedTuple

from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import Processor

# Rows whose spacing shares a large factor with this period crowd into few sets of the first-level cache.
CACHE_PERIOD, MOST_IN_ONE_SET = 4096, 6
MOST_ROWS = 16
# Each vector of a panel is a stream of weights, and the processor follows only so many.
WIDTHS = (1, 2, 3, 4, 5, 6, 8)


class Problem(NamedTuple):
    processor: Processor
    # The lengths of the axis that tiles run down, all the rows that share weights, and their spacing.
    lengths: Collection[int]
    shared_rows: int
    row_bytes: int
    # Vectors of weights: across the channels, and along the depth.
    vectors: int
    steps: int
    # How many neighbouring lanes hold parts of one sum.
    parts: int
    result_cycles: float
    spare_registers: int
    most_rows: int = MOST_ROWS


class RegisterTile(NamedTuple):
    cycles: float
    rows: int
    vectors: int


def best_tile(problem: Problem) -> RegisterTile:
    target = TARGETS[problem.processor.target]
    registers, narrow = target.registers - problem.spare_registers, target.costs.narrow_panel
    candidates = []
    for vectors in {min(width, problem.vectors) for width in WIDTHS}:
        # Each step holds its weights and one row's input. A single row need not hold the weights.
        most = max((registers - vectors - 1) // vectors, int(vectors < registers - 1))
        for rows in range(1, min(most, problem.most_rows, *problem.lengths) + 1):
            full, rest = divmod(problem.vectors, vectors)
            panels = full * _cycles(problem, rows, vectors) + (rest and _cycles(problem, rows, rest) * narrow)
            tiles = sum(math.ceil(length / rows) for length in problem.lengths) / sum(problem.lengths)
            candidates.append(RegisterTile(panels * tiles, rows, vectors))
    return min(candidates)


def _cycles(problem: Problem, rows: int, vectors: int) -> float:
    """Of one tile."""
    processor, target, totals = problem.processor, TARGETS[problem.processor.target], rows * vectors
    costs, vector_bytes = target.costs, 4 * target.lanes
    panel_bytes = problem.steps * vectors * vector_bytes
    streamed: float = rows * 4 * problem.parts * (problem.vectors > vectors)
    is_resident = panel_bytes <= processor.first_cache // 2
    streamed += vectors * vector_bytes * (rows / problem.shared_rows if is_resident else 1)
    multiplying, loading = totals / costs.products_per_cycle, (rows + vectors) / costs.loads_per_cycle
    streaming = streamed / costs.second_cache_bytes_per_cycle
    bottleneck = max(multiplying, loading, costs.product_latency, streaming)
    step = bottleneck + costs.interference * (loading + streaming) + costs.loop_step
    if (
        problem.row_bytes
        and rows * math.gcd(problem.row_bytes, CACHE_PERIOD) > MOST_IN_ONE_SET * CACHE_PERIOD
    ):
        step *= costs.thrashing
    if streaming == bottleneck:
        step *= 1 + costs.extra_stream * max(vectors - 3, 0)  # fewer streams arrive sooner
    if panel_bytes > processor.second_cache // 2:
        step *= costs.thrashing
    results = math.ceil(totals / problem.parts)
    # Results are stored four vectors at a time, in one piece for each row.
    stores = math.ceil(results / 4) + (rows if vectors < problem.vectors else 0) / 2
    folding = (totals - results) * costs.fold
    return problem.steps * step + folding + results * problem.result_cycles + stores + costs.tile
