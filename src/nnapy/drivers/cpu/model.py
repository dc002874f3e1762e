"""A graph on the CPU: compiled for each shape of its inputs, through the disk cache."""

from collections.abc import Callable, Sequence

import numpy as np

from nnapy.drivers.cpu.abi import Block, RunStatus
from nnapy.drivers.cpu.executable import Executable, Workspace
from nnapy.drivers.cpu.image import Image
from nnapy.drivers.cpu.native import address
from nnapy.drivers.cpu.processor import Processor, host
from nnapy.drivers.specialising import SpecialisingModel, Store
from nnapy.graph import Array, BadData, Graph
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.hal import Kernel, PrepareOptions


class CpuModel(SpecialisingModel[Executable]):
    def __init__(self, graph: Graph, options: PrepareOptions) -> None:
        super().__init__(graph, options, MachineCodeMaker(host(options.threads)))

    def run(self, inputs: Sequence[Array | None], deadline: int | None = None) -> Sequence[Array]:
        return self._run(self._executable(inputs), inputs, deadline)

    def _run(
        self, loaded: Executable, inputs: Sequence[Array | None], deadline: int | None, timings: int = 0
    ) -> Sequence[Array]:
        outputs = list(map(np.empty, loaded.image.output_shapes, self._output_types))
        try:
            workspace = loaded.idle.pop()
        except IndexError:
            workspace = Workspace(loaded, len(inputs) + len(outputs))
        workspace.point_at([*inputs, *outputs])
        workspace.block[Block.DEADLINE], workspace.block[Block.TIMINGS] = deadline or 0, timings
        try:
            if status := loaded.pool.run(workspace.argument):
                self._finish(workspace, status)
        finally:
            loaded.idle.append(workspace)
        return outputs

    def _finish(self, workspace: Workspace, status: int) -> None:
        status = workspace.finish(status)
        if status == RunStatus.LATE:
            raise MissedDeadlineTransient("the deadline passed between two operations")
        if status == RunStatus.BAD_INDEX:
            raise workspace.fault().error(self.graph)

    def bind(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Callable[[], object]:
        if self._parameters:
            return super().bind(inputs, outputs)
        loaded = self._executable(inputs)
        for array, shape, dtype in zip(outputs, loaded.image.output_shapes, self._output_types, strict=True):
            if (array.shape, array.dtype) != (shape, dtype):
                raise BadData(f"an output must be {dtype}{list(shape)}, not {array.dtype}{list(array.shape)}")
        workspace = Workspace(loaded, len(inputs) + len(outputs))
        workspace.hold([*inputs, *outputs])
        native = loaded.pool.run

        def run() -> None:
            if status := native(workspace.argument):
                self._finish(workspace, status)

        return run

    def kernels(self) -> Sequence[Kernel]:
        return [Kernel(*fields) for fields in self._static.image.kernels] if self._static else []

    def profile(self, inputs: Sequence[Array | None]) -> Sequence[float]:
        if self._static is None:
            return []
        nanoseconds = np.zeros(len(self._static.image.kernels), np.int64)
        self._run(self._static, inputs, None, address(nanoseconds))
        return list(nanoseconds / 1e9)


class MachineCodeMaker:
    def __init__(self, processor: Processor) -> None:
        self.processor, self.identity = processor, repr(processor)

    def compile(self, graph: Graph, store: Store) -> Executable:
        from nnapy.drivers.cpu.codegen.assemble import compile_image  # LLVM takes long to import.

        image = compile_image(graph, self.processor)
        # Mapping what was just stored lets processes share the weights.
        stored = store(image.parts())
        return Executable(image) if stored is None else self.load(stored)

    def load(self, stored: memoryview) -> Executable:
        return Executable(Image.read(stored))

    def dump(self, graph: Graph, form: str) -> str | None:
        from nnapy.drivers.cpu.codegen.printing import dump

        return dump(graph, self.processor, form)
