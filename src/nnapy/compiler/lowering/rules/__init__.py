"""How each operation becomes primitives, in a module per family."""

from nnapy.compiler.lowering.rules import (
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    reduction,
)
from nnapy.compiler.lowering.tensor import Rules

RULES: Rules = {
    record: rule
    for family in (elementwise, indexing, movement, normalization, pooling, products, reduction)
    for record, rule in family.RULES.items()
}
