"""The operation that gives each output its values, which is the evidence for what they mean."""

from typing import NamedTuple

from nnapy.graph import Op, Operation
from nnapy.loading.loaded import LoadedModel
from nnapy.ops.conversion import Cast, Conversion
from nnapy.ops.shaping import ExpandDims, Reshape, Squeeze

# These leave the values and their order as they are.
_TRANSPARENT = (Cast, Conversion, ExpandDims, Reshape, Squeeze)


class Origin(NamedTuple):
    operation: Operation
    # Which of its results.
    place: int

    @property
    def op(self) -> Op:
        return self.operation.op


def origins(net: LoadedModel, *also_through: type[Op]) -> dict[str, Origin]:
    """Of the outputs that an operation computes."""
    graph, _, _, ports = net.procedure
    writers = {
        index: Origin(operation, place)
        for operation in graph.operations
        for place, index in enumerate(operation.outputs)
    }
    operands = {port.tensor: index for port, index in zip(ports, graph.outputs, strict=False)}
    found = {}
    for name, port in net.entry_point.outputs.items():
        origin = writers.get(operands[port.tensor])
        while origin and isinstance(origin.op, _TRANSPARENT + also_through):
            origin = writers.get(origin.operation.reads[0])
        if origin:
            found[name] = origin
    return found
