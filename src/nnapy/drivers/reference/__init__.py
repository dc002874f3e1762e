"""`nnapi-reference`: runs each operation's NumPy reference. It is the oracle and the last fallback."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, DeviceType, Graph
from nnapy.hal import Driver, PreparedModel, PrepareOptions
from nnapy.ops.control import check_deadline, limited, time_limits
from nnapy.ops.evaluate import evaluate


class ReferenceModel(PreparedModel):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Sequence[Array | None], deadline: int | None = None) -> Sequence[Array]:
        with limited(time_limits()._replace(deadline=deadline)):
            values = evaluate(self.graph, inputs, check_deadline)
        # A reference may return a view of an input or of a constant.
        return [np.array(value, order="C") for value in values]


class ReferenceDriver(Driver):
    name = "nnapi-reference"
    type = DeviceType.CPU
    version = "1"
    beyond_nnapi = open_sizes = True

    def supports(self, graph: Graph) -> Sequence[str | None]:
        return [None] * len(graph.operations)

    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        return ReferenceModel(graph)
