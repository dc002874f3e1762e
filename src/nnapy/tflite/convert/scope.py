"""Follows the tensors and variables of one subgraph while its nodes are added to a graph."""

from collections.abc import Callable, Sequence

import numpy as np

from nnapy.graph import BadData, Graph, GraphBuilder, Operand
from nnapy.ops.conversion import Cast
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import ModelFile, Node, Tensor

_UNUSED = Operand(np.dtype(np.float32), None)


class GraphState:
    """The variables that a graph touches. Each enters as a hidden input and leaves as a hidden output."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.entering: dict[str, int] = {}
        self.current: dict[str, int] = {}
        # The first tensor to hold each variable, in this graph or in one that it calls.
        self.declared: dict[str, Tensor] = {}

    def read(self, key: str, like: Tensor) -> int:
        """The operand that holds the variable's present value."""
        first = self.declared.setdefault(key, like)
        if first.type != like.type:
            raise BadData(f"the variable {key!r} is used both as {first.type} and as {like.type}")
        if key not in self.entering:
            operand = Operand(like.dtype, None, storage.quantization(like), name=key)
            self.entering[key] = self.current[key] = self.builder.add(operand)
        return self.current[key]

    def write(self, key: str, like: Tensor, operand: int) -> None:
        self.read(key, like)
        self.current[key] = operand

    def graph(self, inputs: Sequence[int], outputs: Sequence[int], keys: Sequence[str]) -> Graph:
        """The finished graph, with these variables after its inputs and after its outputs."""
        inputs = [*inputs, *(self.entering[key] for key in keys)]
        outputs = [*outputs, *(self.current[key] for key in keys)]
        return self.builder.build(inputs, outputs).pruned()


class SubgraphScope:
    """One use of a subgraph. Its tensors take the next operand indexes of the graph, in order."""

    def __init__(
        self,
        model: ModelFile,
        number: int,
        state: GraphState,
        translate: Callable[["SubgraphScope", Node], None],
    ) -> None:
        self.model, self.number, self.state, self._translate = model, number, state, translate
        self.subgraph = model.subgraphs[number]
        self.tensors = self.subgraph.tensors
        self.builder = state.builder
        self._base = len(self.builder.operands)
        self.builder.operands += [_UNUSED] * len(self.tensors)
        self._written: dict[int, int] = {}
        # The variable that each RESOURCE tensor stands for. Handles exist only during conversion.
        self.handles: dict[int, str] = {}
        self.variable_tensors: dict[str, int] = {}

    def enter(self, number: int, state: GraphState) -> "SubgraphScope":
        """The scope of a called subgraph: in this graph if `state` is ours, else in its own."""
        return SubgraphScope(self.model, number, state, self._translate)

    def run(self) -> None:
        for position, node in enumerate(self.subgraph.nodes):
            with BadData.raised_in(f"subgraph {self.number}, operator {position} ({node.name})"):
                self._translate(self, node)

    def define(self, index: int) -> int:
        """The operand of a tensor that an input or an operation is about to give its value."""
        tensor = self.tensors[index]
        if index in self._written or (tensor.is_variable and index not in self.subgraph.inputs):
            raise BadData(f"{self.describe(index)} is written more than once")
        if tensor.type == "RESOURCE":
            raise BadData(f"{self.describe(index)} is a variable's handle, where a value is needed")
        return self._declare(index, tensor if tensor.data is None else tensor._replace(data=None))

    def bind(self, index: int, source: int) -> None:
        """Gives a tensor the stored value of an operand."""
        self._written[index] = self.reinterpreted(source, self.define(index))

    def reinterpreted(self, source: int, target: int) -> int:
        """An operand with the stored value of `source` and the quantization of `target`."""
        given, wanted = self.builder.operands[source], self.builder.operands[target]
        if given.dtype != wanted.dtype:
            raise BadData(
                f"the tensor {wanted.name!r} is declared {wanted.dtype}, but receives {given.dtype}"
            )
        if given.quantization == wanted.quantization:
            return source
        self.builder.emit(Cast(saturate=False), [source], [target])
        return target

    def read(self, index: int) -> int:
        """The operand that holds a tensor's present value."""
        if index in self._written:
            return self._written[index]
        tensor = self.tensors[index]
        if tensor.is_variable:
            return self.state.read(self._variable_key(index), tensor)
        if tensor.data is not None:
            return self._declare(index, tensor)
        if 0 in tensor.shape:
            return self._declare(index, tensor._replace(data=np.empty(0, np.uint8)))
        if tensor.type == "RESOURCE":
            raise BadData(f"{self.describe(index)} is a variable's handle, where a value is needed")
        raise BadData(f"{self.describe(index)} has no data, and no earlier operator writes it")

    def update(self, index: int) -> int:
        """A new operand for the next value of a tensor that an operator changes in place."""
        following = self.builder.add(self.builder.operands[self.read(index)]._replace(shape=None, value=None))
        if self.tensors[index].is_variable and index in self._written:
            # It is an input, which the caller gives anew.
            self._written[index] = following
        elif self.tensors[index].is_variable:
            self.state.write(self._variable_key(index), self.tensors[index], following)
        return following

    def handle(self, index: int) -> str:
        if index not in self.handles:
            raise BadData(f"{self.describe(index)} is not the handle of a variable")
        return self.handles[index]

    def describe(self, index: int) -> str:
        return f"tensor {index} ({self.tensors[index].name!r})"

    def _variable_key(self, index: int) -> str:
        key = f"tensor {index} of subgraph {self.number}"
        self.variable_tensors[key] = index
        return key

    def _declare(self, index: int, tensor: Tensor) -> int:
        try:
            self.builder.operands[self._base + index] = storage.operand(tensor, self.tensors)
        except BadData as error:
            raise error.within(self.describe(index)) from None
        self._written[index] = self._base + index
        return self._base + index
