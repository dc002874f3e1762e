"""A graph on the CPU: which of its images serves some inputs, and running that."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnapy.drivers.cpu.abi import Block, RunStatus
from nnapy.drivers.cpu.executable import Executable, Workspace
from nnapy.drivers.cpu.generality import Generality
from nnapy.drivers.cpu.image import Image
from nnapy.drivers.cpu.native import address
from nnapy.drivers.cpu.processor import Processor, host
from nnapy.drivers.specialising import (
    KEPT_SPECIALISATIONS,
    InputKeys,
    SpecialisingModel,
    Store,
    specialised_for,
)
from nnapy.graph import Array, BadData, DType, Graph, OpFailed, Shape
from nnapy.graph.backing import held
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.graph.limits import ENDLESS_NS
from nnapy.graph.size import NotOpen
from nnapy.hal import Kernel, PrepareOptions
from nnapy.hal.status import describe
from nnapy.ops.control import loop_too_long, time_limits
from nnapy.ops.evaluate import specialize

Values = Sequence[Array | None]


class CpuModel(SpecialisingModel[Executable]):
    binds_limits = True

    def __init__(self, graph: Graph, options: PrepareOptions) -> None:
        self._generality = Generality(graph)
        super().__init__(graph, options, MachineCodeMaker(host(options.threads)), self._generality.parameters)
        self._checked: set[InputKeys] = set()
        if self._static and self._static.image.refusal and not self._generality.bounds:
            raise OpFailed(self._static.image.refusal)

    def output_shapes(self, input_shapes: Sequence[Shape | None]) -> Sequence[Shape | None] | None:
        if self._generality.parameters:
            return None
        for loaded, _, lengths in self._candidates(input_shapes, None):
            workspace = _borrowed(loaded)
            is_admitted = workspace.admits(lengths)
            places = range(len(self._output_types) * is_admitted)
            shapes = [None if place in loaded.found else workspace.output_shape(place) for place in places]
            loaded.idle.append(workspace)
            if is_admitted:
                return shapes
        return None

    def run(self, inputs: Values, deadline: int | None = None) -> Sequence[Array]:
        return self._run(inputs, deadline, time_limits().loop_timeout)

    def _run(self, inputs: Values, deadline: int | None, loop_timeout: int, timings: int = 0) -> list[Array]:
        given = [0 if array is None else address(array) for array in inputs]
        for loaded, keys, lengths in self._candidates([x if x is None else x.shape for x in inputs], inputs):
            workspace = _borrowed(loaded)
            try:
                if not workspace.admits(lengths):
                    continue
                outputs = {
                    place: np.empty(workspace.output_shape(place), dtype)
                    for place, dtype in enumerate(self._output_types)
                    if place not in loaded.found
                }
                places = range(len(self._output_types))
                workspace.point_at(given + [address(outputs[n]) if n in outputs else None for n in places])
                block = workspace.block
                block[Block.DEADLINE], block[Block.TIMINGS] = deadline or 0, timings
                block[Block.LOOP_TIMEOUT] = loop_timeout
                status = loaded.pool.run(workspace.argument)
                if status and not self._finish(workspace, status, keys):
                    continue
                outputs |= {
                    place: workspace.found(place, self._output_types[place]) for place in loaded.found
                }
                return [outputs[place] for place in places]
            finally:
                loaded.idle.append(workspace)
        raise OpFailed("the data gave its tensors shapes that the generated code does not handle")

    def bind(self, inputs: Values, outputs: Sequence[Array]) -> Callable[[], object]:
        # The call holds the arrays, and so keeps them alive.
        inputs, outputs, loop_timeout = tuple(inputs), tuple(outputs), time_limits().loop_timeout

        def run_unbound() -> None:
            for output, value in zip(outputs, self._run(inputs, None, loop_timeout), strict=True):
                _check_fit(output, value.shape, value.dtype)
                output[...] = value

        shapes = [None if array is None else array.shape for array in inputs]
        chosen = None if self._generality.parameters else next(self._candidates(shapes, None), None)
        if chosen is None or chosen[0].found:
            return run_unbound
        loaded, keys, lengths = chosen
        # Code for one shape gets a workspace of its own, so that a run has nothing to set.
        workspace = _borrowed(loaded) if lengths else Workspace(loaded)
        is_admitted = workspace.admits(lengths)
        for place, array in enumerate(outputs if is_admitted else ()):
            _check_fit(array, workspace.output_shape(place), self._output_types[place])
        addresses = [0 if array is None else address(array) for array in (*inputs, *outputs)]
        workspace.point_at(addresses)
        workspace.block[Block.LOOP_TIMEOUT] = loop_timeout
        native = loaded.pool.run

        def run() -> None:
            if (status := native(workspace.argument)) and not self._finish(workspace, status, keys):
                run_unbound()

        def run_shared() -> None:
            shared = _borrowed(loaded)
            try:
                shared.unknowns[: len(lengths)] = lengths
                shared.point_at(addresses)
                block = shared.block
                block[Block.DEADLINE], block[Block.TIMINGS], block[Block.LOOP_TIMEOUT] = 0, 0, loop_timeout
                is_done = not (status := native(shared.argument)) or self._finish(shared, status, keys)
            finally:
                loaded.idle.append(shared)
            if not is_done:
                run_unbound()

        if lengths:
            loaded.idle.append(workspace)
        return run_unbound if not is_admitted else run_shared if lengths else run

    def kernels(self) -> Sequence[Kernel]:
        return [Kernel(*fields) for fields in self._static.image.kernels] if self._static else []

    def profile(self, inputs: Values) -> Sequence[float]:
        if self._static is None or self._static.image.refusal:
            return []
        # Kernels that only steer count towards the first job, even if there is none.
        nanoseconds = np.zeros(len(self._static.image.kernels) + 1, np.int64)
        self._run(inputs, None, ENDLESS_NS, address(nanoseconds))
        return list(nanoseconds[:-1] / 1e9)

    def _candidates(
        self, shapes: Sequence[Shape | None], values: Values | None
    ) -> Iterator[tuple[Executable, InputKeys, list[int]]]:
        """The code that may serve these inputs, from the most general on, with their open lengths in it."""
        for tier, (keys, lengths) in enumerate(self._generality.tiers(shapes, values)):
            if tier and keys not in self._checked:
                # Shapes that the rules refuse are an error, and no reason to compile.
                specialize(self.graph, shapes)
                self._checked = {keys, *list(self._checked)[:KEPT_SPECIALISATIONS]}
            if not (loaded := self._specialised(keys)).image.refusal:
                yield loaded, keys, lengths

    def _finish(self, workspace: Workspace, status: int, keys: InputKeys) -> bool:
        """Sees a run to its end. False if its sizes are sound, but need other code."""
        status = workspace.finish(status)
        if status == RunStatus.LATE:
            raise MissedDeadlineTransient("the deadline passed between two operations")
        if status == RunStatus.BAD_INDEX:
            raise workspace.fault().error(self.graph)
        if status == RunStatus.LOOP_LATE:
            raise loop_too_long(workspace.block[Block.LOOP_TIMEOUT])
        if status == RunStatus.UNMET and (number := workspace.block[Block.MEASURE]) >= 0:
            from nnapy.compiler.opening import check_sizes, opened  # A warm start does without them.

            with held(self.graph):
                measures = opened(specialised_for(self.graph, keys)).measures
            check_sizes(measures[number], workspace.unknowns[:])
        return not status


def _borrowed(loaded: Executable) -> Workspace:
    try:
        return loaded.idle.pop()
    except IndexError:
        return Workspace(loaded)


def _check_fit(output: Array, shape: Shape, dtype: DType) -> None:
    if (output.shape, output.dtype) != (shape, dtype):
        raise BadData(f"an output must be {dtype}{list(shape)}, not {output.dtype}{list(output.shape)}")


def _log(level: str, message: str) -> None:
    import logging  # Slow to import, and seldom needed.

    logging.getLogger("nnapy").log(logging.getLevelNamesMapping()[level], "%s", message)


class MachineCodeMaker:
    def __init__(self, processor: Processor) -> None:
        self.processor, self.identity = processor, repr(processor)

    def compile(self, graph: Graph, store: Store) -> Executable:
        from nnapy.drivers.cpu.codegen.assemble import compile_image  # LLVM takes long to import.

        try:
            image = compile_image(graph, self.processor)
        except NotOpen as error:
            _log("INFO", f"code for any size cannot be made: {error}")
            # Stored too, so that a warm start goes straight on to less general code.
            image = self._refusal(str(error))
        except Exception as error:
            if not any(None in (operand.shape or ()) for operand in graph.parameters):
                raise
            _log("WARNING", f"compiling for any size failed: {describe(error)}; compiling for each size")
            return Executable(self._refusal(describe(error)))
        # Mapping what was just stored lets processes share the weights.
        stored = store(image.parts())
        return Executable(image) if stored is None else self.load(stored)

    def _refusal(self, reason: str) -> Image:
        from nnapy.drivers.cpu.codegen.assemble import compile_image

        return compile_image(Graph((), (), (), ()), self.processor)._replace(refusal=reason)

    def load(self, stored: memoryview) -> Executable:
        return Executable(Image.read(stored))

    def dump(self, graph: Graph, form: str) -> str | None:
        from nnapy.drivers.cpu.codegen.printing import dump

        return dump(graph, self.processor, form)
