"""How one kind of node becomes operations: what it takes and gives, and a function that translates it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Op, Operand, Operation
from nnapy.ops.base.deferred import resolved
from nnapy.ops.conversion import Cast
from nnapy.tflite.convert.scope import SubgraphScope
from nnapy.tflite.file.description import Node
from nnapy.tflite.file.storage import NARROW_RANGES

# What an output's type must be. The first three refer to an input, by default the first:
#   moved   its type, and LiteRT copies stored values whatever the output's quantization says
#   same    its type
#   like    a float for a float, or any quantized type for a quantized one
ResultKind = Literal["moved", "same", "like", "bool", "integer", "float", "complex", "quantized", "any"]
ANY_NUMBER = 1 << 31

_KINDS = {"bool": "b", "integer": "iu", "float": "f", "complex": "c"}


class NodeSite:
    """A node under translation. `inputs` and `outputs` are operand indexes."""

    def __init__(self, scope: SubgraphScope, node: Node) -> None:
        self.scope, self.node = scope, node
        self.options = node.settings
        self.inputs: list[int | None] = []
        self.outputs: list[int] = []

    def operand(self, index: int | None) -> Operand:
        if index is None:
            raise BadData("an input that it needs is omitted")
        return self.scope.builder.operands[index]

    def constant(self, value: Array, like: Operand | None = None) -> int:
        return self.scope.builder.add(Operand.constant(value, like and like.quantization))

    def temporary(self, like: Operand) -> int:
        return self.scope.builder.add(Operand(like.dtype, None, like.quantization))

    def emit(self, op: Op, inputs: Sequence[int | None], outputs: Sequence[int]) -> None:
        builder = self.scope.builder
        builder.operations.append(resolved(Operation(op, tuple(inputs), tuple(outputs)), builder.operands))

    def apply(self, op: Op, inputs: Sequence[int | None], like: Operand) -> int:
        """Adds a step on the way to the result."""
        output = self.temporary(like)
        self.emit(op, inputs, [output])
        return output

    def check_result(self, position: int, result: ResultKind, source: int = 0) -> None:
        """Refuses an output whose declared type contradicts the operator."""
        output, wanted = self.operand(self.outputs[position]), str(result)
        if result in _KINDS:
            fits = output.dtype.kind in _KINDS[result]
        elif result in ("any", "quantized"):
            fits = result == "any" or output.quantization is not None
        else:
            given = self.operand(self.inputs[source])
            fits = _agrees(output, result, given)
            wanted = "" if fits else _type_of(given)
        if not fits:
            raise BadData(f"its output {position} is declared {_type_of(output)}, but must be {wanted}")

    def keep_quantization(self, position: int) -> None:
        """Has an output computed with the first input's quantization, for its stored values to be copied."""
        source = self.operand(self.inputs[0])
        if source.quantization != self.operand(self.outputs[position]).quantization:
            self.outputs[position] = self.temporary(source)

    def stored(self, index: int | None) -> int:
        """An operand's stored numbers, as plain integers."""
        return self.apply(Cast(), [index], Operand(self.operand(index).dtype, None))

    def saturate(self, position: int) -> None:
        """Clamps an output that was computed in bytes to the range of its own, narrower type."""
        from nnapy.ops.arithmetic import Maximum, Minimum  # Many models start without them.

        tensor = self.scope.tensors[self.node.outputs[position]]
        value = self.stored(self.outputs[position])
        for record, bound in zip((Maximum, Minimum), NARROW_RANGES[tensor.type], strict=True):
            value = self.apply(
                record(), [value, self.constant(np.array(bound, tensor.dtype))], self.operand(value)
            )
        self.outputs[position] = value


class OperatorRule(NamedTuple):
    """`translate` returns the operation to apply to the site's inputs, or None if it has added its own."""

    # The records that the translation may use.
    records: tuple[type[Op], ...]
    translate: Callable[[NodeSite], Op | None]
    inputs: int = 1
    optional: int = 0
    # One for each output, or one for all of any number of outputs.
    results: tuple[ResultKind, ...] | ResultKind = ("same",)
    # Where each of the record's inputs is among the node's.
    order: tuple[int, ...] | None = None
    # Which of the record's inputs `results` refers to.
    source: int = 0
    # Whether `translate` reads and defines the node's tensors itself.
    manual: bool = False

    def apply(self, scope: SubgraphScope, node: Node) -> None:
        site, results = NodeSite(scope, node), self._checked_results(node)
        if self.manual:
            if (op := self.translate(site)) is not None:
                site.emit(op, site.inputs, site.outputs)
            return
        site.inputs = [None if index == -1 else scope.read(index) for index in node.inputs]
        if self.optional != ANY_NUMBER:
            site.inputs += [None] * (self.inputs + self.optional - len(site.inputs))
        if self.order:
            site.inputs = [site.inputs[position] for position in self.order]
        site.outputs = [scope.define(index) for index in node.outputs]
        declared = list(site.outputs)
        for position, result in enumerate(results):
            site.check_result(position, result, self.source)
            if result == "moved":
                site.keep_quantization(position)
        narrow = [
            position
            for position, index in enumerate(node.outputs)
            if scope.tensors[index].type in NARROW_RANGES and results[position] != "moved"
        ]
        for position in narrow:
            site.outputs[position] = site.temporary(site.operand(declared[position]))
        if (op := self.translate(site)) is not None:
            site.emit(op, site.inputs, site.outputs)
        for position in narrow:
            site.saturate(position)
        for computed, output in zip(site.outputs, declared, strict=False):
            if computed != output and scope.reinterpreted(computed, output) != output:
                site.emit(Cast(), [computed], [output])

    def _checked_results(self, node: Node) -> Sequence[ResultKind]:
        if not self.inputs <= len(node.inputs) <= self.inputs + self.optional:
            bound = self.inputs if len(node.inputs) < self.inputs else self.inputs + self.optional
            raise BadData(f"it has {len(node.inputs)} inputs, not {bound}")
        if -1 in (node.inputs if self.optional == ANY_NUMBER else node.inputs[: self.inputs]):
            raise BadData(f"its input {node.inputs.index(-1)} cannot be omitted")
        if isinstance(self.results, str):
            return [self.results] * len(node.outputs)
        if len(node.outputs) != len(self.results):
            raise BadData(f"it has {len(node.outputs)} outputs, not {len(self.results)}")
        return self.results


def plain(record: type[Op], inputs: int = 1, result: ResultKind = "same", **attributes: Any) -> OperatorRule:
    """The rule for a node that is `record` with fixed attributes."""
    return OperatorRule((record,), lambda _: record(**attributes), inputs, results=(result,))


def _agrees(output: Operand, result: ResultKind, source: Operand) -> bool:
    if result == "moved":
        return output.dtype == source.dtype
    if (output.quantization is None) != (source.quantization is None):
        return False
    return output.dtype == source.dtype or (result == "like" and output.quantization is not None)


def _type_of(operand: Operand) -> str:
    return f"quantized {operand.dtype}" if operand.quantization else str(operand.dtype)
