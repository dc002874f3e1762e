"""Which kernels compute each of a model's own layers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nnapy.graph import Graph
from nnapy.hal import Kernel


class FusedLayer(NamedTuple):
    """The operations that were fused into one kernel, with that kernel and those that serve it."""

    operations: list[int]
    kernels: list[int]


def kernels_by_operation(graph: Graph, kernels: Sequence[Kernel]) -> list[list[int]]:
    """The numbers of each operation's kernels, the largest first."""
    computing: dict[int, list[int]] = {}
    for number, kernel in enumerate(kernels):
        for index in kernel.operands:
            computing.setdefault(index, []).append(number)
    return [
        sorted(
            {number for index in operation.outputs for number in computing.get(index, ())},
            key=lambda n: (kernels[n].multiply_adds, kernels[n].bytes_moved, n),
            reverse=True,
        )
        for operation in graph.operations
    ]


def layers_of(graph: Graph, kernels: Sequence[Kernel]) -> list[FusedLayer]:
    """In the model's order. Every kernel is in exactly one."""
    by_main: dict[int, FusedLayer] = {}
    owners: dict[int, FusedLayer] = {}
    for operation, numbers in enumerate(kernels_by_operation(graph, kernels)):
        if numbers:
            layer = by_main.setdefault(numbers[0], FusedLayer([], []))
            layer.operations.append(operation)
            owners.update(dict.fromkeys(numbers, layer))
    owners |= by_main
    layers = list(by_main.values()) or [FusedLayer([], [])]
    # One that computes no operand prepares for what follows it, or else copies the last result.
    owner = layers[-1]
    for number in reversed(range(len(kernels))):
        owner = owners.get(number, owner)
        owner.kernels.insert(0, number)
    return [layer for layer in layers if layer.kernels]


def short_name(tensor: str) -> str:
    """TensorFlow's converter joins the names of all that it merged with semicolons. The first is its own."""
    return re.sub(r"(?<=\w);[\w/.:;-]+$", "", tensor)
