"""Whether two operands can describe one tensor, as across a subgraph's edge or in a memory's roles."""

from nnapy.graph import BadData, Operand, PartialShape


def combined(first: PartialShape, second: PartialShape) -> PartialShape:
    """All that two descriptions of one shape say. Raises BadData if they disagree."""
    if first is None or second is None:
        return second if first is None else first
    pairs = list(zip(first, second, strict=False))
    if len(first) != len(second) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise BadData(f"the shapes {list(first)} and {list(second)} disagree")
    return tuple(b if a is None else a for a, b in pairs)


def check_same_type(first: Operand, second: Operand) -> None:
    codes = {first.code, second.code} - {None}
    kinds = {(operand.dtype, operand.quantization, operand.extension_data) for operand in (first, second)}
    if len(codes) > 1 or len(kinds) > 1:
        raise BadData(f"{first} and {second} differ in type or quantization")
