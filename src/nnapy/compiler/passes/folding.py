"""Gathers the int32 constants of a formula, so that the zero points of fused operations cost one addition."""

from nnapy.compiler.ir.expr import INT32, Const, Expr, Quantize, const, quantize


def fold(expr: Expr) -> Expr:
    return expr.rewrite(_folded)


def _folded(expr: Expr) -> Expr:
    """The same integers, as they wrap, with any constant term last."""
    if expr.dtype != INT32:
        return expr
    if expr.op == "cast" and isinstance(stored := expr.args[0], Quantize):
        # A value that is widened again need not be narrowed.
        low, high = (bound - stored.zero for bound in stored.bounds)
        return quantize(stored.args[0], INT32, low, high) + stored.zero
    if expr.op == "mul" and isinstance(factor := expr.args[1], Const):
        rest, offset = _apart(expr.args[0])
        return rest * factor + const(offset * int(factor.value), INT32)
    if expr.op in ("add", "sub"):
        (left, first), right = _apart(expr.args[0]), expr.args[1]
        if isinstance(right, Const):
            return left + (first + (right.value if expr.op == "add" else -right.value))
        if expr.op == "add":
            right, second = _apart(right)
            return left + right + (first + second)
    return expr


def _apart(expr: Expr) -> tuple[Expr, int]:
    if expr.op == "add" and isinstance(term := expr.args[1], Const):
        return expr.args[0], int(term.value)
    return expr, 0
