"""How each operation becomes primitives, in a module per family."""

from nnapy.compiler.lowering.held import Rules
from nnapy.compiler.lowering.rules import (
    accumulating,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    ordering,
    pooling,
    products,
    proposals,
    rearranging,
    reduction,
    regions,
    resizing,
    spectral,
)

_FAMILIES = (
    accumulating, detection, elementwise, indexing, movement, normalization, ordering,
    pooling, products, proposals, rearranging, reduction, regions, resizing, spectral,
)  # fmt: skip
RULES: Rules = {record: rule for family in _FAMILIES for record, rule in family.RULES.items()}
