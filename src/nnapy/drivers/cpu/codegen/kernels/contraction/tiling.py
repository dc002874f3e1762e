"""The cost model that shapes a contraction's tile of accumulators."""

import math
from collections.abc import Collection
from typing import NamedTuple

from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import Processor

# What the model assumes of a core, in each cycle.
PRODUCTS, LOADS, SECOND_CACHE_BYTES = 2, 2, 28
PRODUCT_LATENCY = 4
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


class RegisterTile(NamedTuple):
    cycles: float
    rows: int
    vectors: int


def best_tile(problem: Problem) -> RegisterTile:
    registers = TARGETS[problem.processor.target].registers - problem.spare_registers
    candidates = []
    for vectors in {min(width, problem.vectors) for width in WIDTHS}:
        # Each step holds its weights and one row's input. A single row need not hold the weights.
        most = max((registers - vectors - 1) // vectors, int(vectors < registers - 1))
        for rows in range(1, min(most, 16, *problem.lengths) + 1):
            full, rest = divmod(problem.vectors, vectors)
            panels = full * _cycles(problem, rows, vectors) + (rest and _cycles(problem, rows, rest) * 1.02)
            tiles = sum(math.ceil(length / rows) for length in problem.lengths) / sum(problem.lengths)
            candidates.append(RegisterTile(panels * tiles, rows, vectors))
    return min(candidates)


def _cycles(problem: Problem, rows: int, vectors: int) -> float:
    """Of one tile."""
    processor, totals = problem.processor, rows * vectors
    vector_bytes = 4 * TARGETS[processor.target].lanes
    panel_bytes = problem.steps * vectors * vector_bytes
    streamed: float = rows * 4 * problem.parts * (problem.vectors > vectors)
    is_resident = panel_bytes <= processor.first_cache // 2
    streamed += vectors * vector_bytes * (rows / problem.shared_rows if is_resident else 1)
    limits = totals / PRODUCTS, (rows + vectors) / LOADS, PRODUCT_LATENCY, streamed / SECOND_CACHE_BYTES
    # Whatever is near the bottleneck gets in its way.
    step = max(limits) + 0.1 * (limits[1] + limits[3]) + 0.3
    if problem.row_bytes and rows * math.gcd(problem.row_bytes, 4096) > 6 * 4096:
        step *= 1.2  # the rows would crowd into one set of the cache
    if limits[3] == max(limits):
        step *= 1 + 0.02 * max(vectors - 3, 0)  # fewer streams arrive sooner
    if panel_bytes > processor.second_cache // 2:
        step *= 1.2
    results = math.ceil(totals / problem.parts)
    # Results are stored four vectors at a time, in one piece for each row.
    stores = math.ceil(results / 4) + (rows if vectors < problem.vectors else 0) / 2
    return problem.steps * step + (totals - results) * 1.2 + results * problem.result_cycles + stores + 8
