"""The numbers of the cost models. They choose among right ways, so a poor fit costs only speed."""

from typing import NamedTuple


class Costs(NamedTuple):
    """In cycles, unless they are a rate or a ratio. Each defaults to the one fit that has been made."""

    fitted_on: str = "AMD Zen 5"

    # What a core does in one cycle.
    products_per_cycle: int = 2
    loads_per_cycle: int = 2
    second_cache_bytes_per_cycle: int = 28
    product_latency: int = 4

    call: float = 30
    barrier: float = 1500
    copied_byte: float = 0.03
    # From beyond the second-level cache or from another core, and from beyond every cache.
    distant_byte: float = 0.04
    streamed_byte: float = 0.12
    # The share of the second-level cache that a band may fill, and that at which a buffer starts to miss it.
    band_share: float = 0.4
    missing_share: float = 0.2

    # For each vector of a formula.
    operation: float = 0.3
    byte_store: float = 0.25
    store: float = 0.75
    transposition: float = 3
    typical_formula: float = 1.5
    depthwise_product: float = 0.6

    # For a contraction's tile: each step of its depth, each fold of split sums, and its start and end.
    loop_step: float = 0.3
    fold: float = 1.2
    tile: float = 8
    # The share of the loads' and the cache's time that does not hide behind the products.
    interference: float = 0.1
    # Ratios: where rows or weights evict each other, and for each stream of weights past the third.
    thrashing: float = 1.2
    extra_stream: float = 0.02
    # Ratios that break ties towards less code.
    narrow_panel: float = 1.02
    split_sums: float = 1.03

    # For each vector that Winograd's method moves, and that one of its transforms reads.
    winograd_move: float = 4
    winograd_transform: float = 2.5
    # The share of the lesser of arithmetic and streaming that does not hide behind the greater.
    unhidden_share: float = 0.4
    # It is chosen only if it takes less than this share of the direct way's time, less its own setting up.
    winograd_margin: float = 0.85
    winograd_setup: float = 2000
