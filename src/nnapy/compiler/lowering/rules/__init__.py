"""How each operation becomes primitives, in a module per family."""

from nnapy.compiler.lowering.held import Rules
from nnapy.compiler.lowering.rules import (
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    reduction,
)

RULES: Rules = {
    record: rule
    for family in (elementwise, indexing, movement, normalization, pooling, products, reduction)
    for record, rule in family.RULES.items()
}
