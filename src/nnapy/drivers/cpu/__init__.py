"""`nnapy-cpu`: compiles a graph to machine code for this processor."""

from collections.abc import Sequence

from nnapy.compiler.support import refusals
from nnapy.drivers.cpu.model import CpuModel
from nnapy.drivers.cpu.processor import host, usable_cores
from nnapy.graph import DeviceType, Graph
from nnapy.hal import Driver, Overhead, Performance, PreparedModel, PrepareOptions


class CpuDriver(Driver):
    name = "nnapy-cpu"
    type = DeviceType.CPU
    performance = Performance(time=0.05, power=0.05)
    overhead = Overhead(per_call=1e-6, per_byte=0)
    beyond_nnapi = open_sizes = True

    def __init__(self) -> None:
        self.version = host().target

    def supports(self, graph: Graph) -> Sequence[str | None]:
        return refusals(graph, reads_sizes=True)

    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        return CpuModel(graph, options)

    def peak_multiply_adds(self, arithmetic: str, threads: int) -> float:
        from nnapy.drivers.cpu.codegen.peak import measure

        return measure(host().target, arithmetic) * min(threads, usable_cores())
