"""Android's way with a model that contradicts itself: it compiles, and its runs fail with OP_FAILED."""

from collections.abc import Sequence

from nnapy.graph import BadData, Error, Graph, OpFailed, Shape
from nnapy.ops.nnapi.decode import Rejected
from nnapy.ops.nnapi.implied import with_implied_quantization
from nnapy.runtime.planning import FallbackLog, Plan
from nnapy.runtime.planning.placement import Assignment, simplified
from nnapy.runtime.program.partitioned import PartitionedGraph
from nnapy.runtime.program.replies import InvalidArgument
from nnapy.runtime.program.segments import FailingSegment


def checked(graph: Graph) -> Graph | PartitionedGraph:
    """The graph to compile, or else a program whose every run fails."""
    try:
        implied = with_implied_quantization(graph)
        rejected = [op for op, _, _ in simplified(implied).operations if isinstance(op, Rejected)]
        if not rejected:
            return implied
        fault = f"{rejected[0].name}: {rejected[0].reason}"
    except BadData as error:
        fault = str(error)
    log = FallbackLog()
    log.messages.append(f"{fault}; every execution will fail")
    emptied = graph._replace(operations=())
    plan = Plan(emptied, Assignment(emptied, (), 0.0), (), (), {}, log)
    return PartitionedGraph(emptied, [FailingSegment(graph, fault)], plan, None)


def failure(error: BadData, program: PartitionedGraph, shapes: Sequence[Shape | None]) -> Error:
    """What to raise for `error`, which a run on inputs of these shapes gave."""
    if isinstance(error, InvalidArgument):
        try:
            program.operands_for(shapes)
        except BadData as contradiction:
            return OpFailed(*contradiction.args)
        return error
    return OpFailed(*error.args)
