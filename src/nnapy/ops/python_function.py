"""An operation that a user supplies as a Python function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnapy.graph import Array, Inputs, Op, Operand, OpFailed, Shape


class PythonFunction(Op):
    """`function(*inputs)` gives an array for each of `count` outputs, and `rule(*shapes)` their shapes.

    Both the inputs and the results are real numbers, whatever the operands' quantization.
    """

    pure = False
    label: str
    function: Callable[..., Any]
    rule: Callable[..., Sequence[Sequence[int]]] | None
    count: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        if self.rule is None:
            return [None] * self.count
        return [tuple(map(int, shape)) for shape in self.rule(*(x and x.dims for x in inputs))]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        try:
            results = self.function(*(x and _argument(x) for x in inputs))
        except Exception as error:
            raise OpFailed(f"its function raised {error!r}") from error
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != self.count or any(result is None for result in results):
            kinds = ", ".join(type(result).__name__ for result in results)
            raise OpFailed(f"its function must return {self.count} arrays, not ({kinds})")
        return [_stored(np.array(result), output) for output, result in zip(outputs, results, strict=True)]


def _stored(result: Array, output: Operand) -> Array:
    stored = output.store(result)
    if output.quantization is None and output.dtype.kind in "iu" and (lost := stored != result).any():
        raise OpFailed(f"its function gave {result[lost][0]}, which the output {output} cannot hold")
    return stored


def _argument(operand: Operand) -> Array:
    """Read-only, since other operations may read the same memory."""
    values = operand.real().astype(np.float32) if operand.quantization else operand.data.view()
    values.flags.writeable = False
    return values
