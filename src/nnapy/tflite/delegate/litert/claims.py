"""Decides which of LiteRT's nodes the delegate takes, and describes each group of them as a model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nnapy.graph import Error, Graph
from nnapy.ops.evaluate import specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.delegate.core import DelegateCore
from nnapy.tflite.delegate.litert.context import Context
from nnapy.tflite.file.description import ModelFile, Node, Subgraph, Tensor
from nnapy.tflite.file.storage import NARROW_RANGES


class Excerpt(NamedTuple):
    """Some nodes as a model of their own. Its tensor i is LiteRT's `tensors[i]`."""

    file: ModelFile
    tensors: tuple[int, ...]


class Survey:
    """What one of LiteRT's subgraphs holds."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.nodes = {index: context.node(index) for index in context.plan()}
        self.position = {index: position for position, index in enumerate(self.nodes)}
        self.tensors = {index: context.tensor(index) for index in _touched(self.nodes.values())}
        self.convertible = [index for index in self.nodes if self._converts(index)]
        # The node behind each tensor that follows from constants alone, such as float16 weights widened.
        self.constant_makers: dict[int, int] = {}
        for index in self.convertible:
            node = self.nodes[index]
            if node.name in ("DEQUANTIZE", "DENSIFY") and all(map(self._is_constant, node.inputs)):
                self.constant_makers.update(dict.fromkeys(node.outputs, index))

    def claimed(self, core: DelegateCore) -> list[int]:
        """The nodes to take."""
        makers = set(self.constant_makers.values())
        supported = [index for index in self._supported(core) if index not in makers]
        taken = core.largest(self.context.partitions(supported))
        # A partition makes its own weights. Taking those nodes as well spares LiteRT a copy, but unless
        # nothing else reads them they would become outputs, written on every run.
        left = self.nodes.keys() - makers - set(taken)
        read_by_litert = {tensor for index in left for tensor in self.nodes[index].inputs}
        if taken and read_by_litert.isdisjoint(self.constant_makers):
            with_makers = sorted([*taken, *makers])
            if len(self.context.partitions(with_makers)) == 1:
                return with_makers
        return taken

    def excerpt(self, indexes: Sequence[int], outputs: Sequence[int]) -> Excerpt:
        """These nodes, with those that make their weights so that the weights are constants here too."""
        included, pending = set(indexes), list(indexes)
        while pending:
            for tensor in self.nodes[pending.pop()].inputs:
                if (maker := self.constant_makers.get(tensor)) is not None and maker not in included:
                    included.add(maker)
                    pending.append(maker)
        nodes = [self.nodes[index] for index in sorted(included, key=self.position.__getitem__)]
        return _excerpt(nodes, self.tensors, outputs)

    def _is_constant(self, tensor: int) -> bool:
        return tensor != -1 and (self.tensors[tensor].data is not None or tensor in self.constant_makers)

    def _converts(self, index: int) -> bool:
        node = self.nodes[index]
        if any(self.tensors[tensor].dtype.kind not in "biufc" for tensor in _touched([node])):
            return False
        # LiteRT's memory is used in place, and holds these packed.
        narrow = (tensor for tensor in _touched([node]) if self.tensors[tensor].type in NARROW_RANGES)
        if any(self.tensors[tensor].data is None for tensor in narrow):
            return False
        try:
            convert(_excerpt([node], self.tensors, node.outputs).file)
        except Error:
            return False
        return True

    def _supported(self, core: DelegateCore) -> list[int]:
        """The nodes are judged together, so that shape arithmetic folds; failing that, each alone."""
        together = self._accepted(core, self.convertible)
        if together is not None:
            return together
        return [index for index in self.convertible if self._accepted(core, [index])]

    def _accepted(self, core: DelegateCore, indexes: Sequence[int]) -> list[int] | None:
        """Those of `indexes` that the devices run. None if the nodes do not fit their present shapes."""
        excerpt = self.excerpt(indexes, [tensor for index in indexes for tensor in self.nodes[index].outputs])
        subgraph = excerpt.file.subgraphs[0]
        try:
            graph, variables = convert(excerpt.file)
            shapes = [subgraph.tensors[tensor].shape for tensor in subgraph.inputs]
            graph = specialize(graph, shapes + [variable.initial.shape for variable in variables])
        except Error:
            return None
        refused = {
            excerpt.tensors[i] for i in _refused_tensors(graph, core.claims(graph), len(excerpt.tensors))
        }
        return [index for index in indexes if refused.isdisjoint(self.nodes[index].outputs)]


def _refused_tensors(graph: Graph, claims: Sequence[bool], count: int) -> set[int]:
    """The tensors, which are the first `count` operands, whose node has a refused operation.

    A node may become several operations, joined by operands of their own.
    """
    refused: set[int] = set()
    for operation, is_claimed in zip(graph.operations, claims, strict=True):
        if not is_claimed or any(index >= count and index in refused for index in operation.reads):
            refused.update(operation.outputs)
    return {index for index in refused if index < count}


def _touched(nodes: Iterable[Node]) -> list[int]:
    named = (tensor for node in nodes for tensor in (*node.inputs, *node.outputs, *node.intermediates))
    return [tensor for tensor in dict.fromkeys(named) if tensor != -1]


def _excerpt(nodes: Sequence[Node], tensors: dict[int, Tensor], outputs: Sequence[int]) -> Excerpt:
    used = _touched(nodes)
    numbers = {tensor: number for number, tensor in enumerate(used)} | {-1: -1}

    def renumbered(indexes: Iterable[int]) -> tuple[int, ...]:
        return tuple(numbers[index] for index in indexes)

    def moved(node: Node) -> Node:
        inputs, outputs, intermediates = map(renumbered, (node.inputs, node.outputs, node.intermediates))
        return node._replace(inputs=inputs, outputs=outputs, intermediates=intermediates)

    made = {tensor for node in nodes for tensor in (*node.outputs, *node.intermediates)}
    inputs = (i for i in used if i not in made and tensors[i].data is None and not tensors[i].is_variable)
    described = tuple(tensors[index] for index in used)
    subgraph = Subgraph("", described, tuple(map(moved, nodes)), renumbered(inputs), renumbered(outputs))
    return Excerpt(ModelFile.of(subgraph), tuple(used))
