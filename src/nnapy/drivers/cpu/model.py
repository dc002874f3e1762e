"""A graph on the CPU: which of its images serves some inputs, and running that."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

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
from nnapy.drivers.weights import Weights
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
Shapes = tuple[Shape | None, ...]


class Choice(NamedTuple):
    """Code that has admitted the shapes of some inputs."""

    keys: InputKeys
    lengths: list[int]
    # None where data decides.
    output_shapes: list[Shape | None]


class CpuModel(SpecialisingModel[Executable]):
    binds_limits = True

    def __init__(self, graph: Graph, options: PrepareOptions) -> None:
        self._generality = Generality(graph)
        super().__init__(graph, options, MachineCodeMaker(host(options.threads)), self._generality.parameters)
        self._checked: set[InputKeys] = set()
        # Some shapes, and the first choice for them. A caller asks for it several times in a row.
        self._latest: tuple[Shapes, Choice | None] | None = None
        if self._static and self._static.image.refusal and not self._generality.bounds:
            raise OpFailed(self._static.image.refusal)

    def output_shapes(self, input_shapes: Sequence[Shape | None]) -> Sequence[Shape | None] | None:
        choice = self._first_choice(tuple(input_shapes))
        return choice and list(choice.output_shapes)

    def run(self, inputs: Values, deadline: int | None = None) -> Sequence[Array]:
        return self._run(inputs, deadline, time_limits().loop_timeout)

    def bind_inputs(self, inputs: Values) -> Callable[[], Sequence[Array]]:
        # The call holds the arrays, and so keeps them alive.
        inputs, loop_timeout = tuple(inputs), time_limits().loop_timeout
        choice, addresses = self._first_choice(_shapes(inputs)), _addresses(inputs)

        def run() -> Sequence[Array]:
            outputs = choice and self._attempt(choice, addresses, None, loop_timeout)
            return self._run(inputs, None, loop_timeout, tried=choice) if outputs is None else outputs

        return run

    def bind(self, inputs: Values, outputs: Sequence[Array]) -> Callable[[], object]:
        inputs, outputs, loop_timeout = tuple(inputs), tuple(outputs), time_limits().loop_timeout

        def run_unbound(tried: Choice | None = None) -> None:
            for output, value in zip(
                outputs, self._run(inputs, None, loop_timeout, tried=tried), strict=True
            ):
                _check_fit(output, value.shape, value.dtype)
                output[...] = value

        choice = self._first_choice(_shapes(inputs))
        if choice is None or None in choice.output_shapes:
            return run_unbound
        for output, shape, dtype in zip(outputs, choice.output_shapes, self._output_types, strict=True):
            _check_fit(output, shape, dtype)
        addresses = _addresses(inputs + outputs)

        def run_borrowing() -> None:
            if self._attempt(choice, addresses, None, loop_timeout, outputs=outputs) is None:
                run_unbound(choice)

        loaded = self._specialised(choice.keys)
        if loaded is not self._static:
            return run_borrowing
        # Code for one shape gets a workspace of its own, so that a run has nothing to set.
        workspace, native = Workspace(loaded), loaded.pool.run
        workspace.prepare([], addresses, None, loop_timeout, 0)

        def run() -> None:
            if (status := native(workspace.argument)) and not self._finish(workspace, status, choice.keys):
                run_unbound(choice)

        return run

    def kernels(self) -> Sequence[Kernel]:
        return [Kernel(*fields) for fields in self._static.image.kernels] if self._static else []

    def profile(self, inputs: Values) -> Sequence[float]:
        if self._static is None or self._static.image.refusal:
            return []
        # Kernels that only steer count towards the first job, even if there is none.
        nanoseconds = np.zeros(len(self._static.image.kernels) + 1, np.int64)
        self._run(inputs, None, ENDLESS_NS, address(nanoseconds))
        return list(nanoseconds[:-1] / 1e9)

    def _first_choice(self, shapes: Shapes) -> Choice | None:
        """None if no code can be chosen without the inputs' values."""
        latest = self._latest
        if latest is None or latest[0] != shapes:
            latest = self._latest = shapes, next(self._choices(shapes, None), None)
        return latest[1]

    def _choices(self, shapes: Shapes, values: Values | None) -> Iterator[Choice]:
        """From the most general on."""
        for tier, (keys, lengths) in enumerate(self._generality.tiers(shapes, values)):
            if tier and keys not in self._checked:
                # Shapes that the rules refuse are an error, and no reason to compile.
                specialize(self.graph, shapes)
                self._checked = {keys, *list(self._checked)[:KEPT_SPECIALISATIONS]}
            loaded = self._specialised(keys)
            workspace = _borrowed(loaded)
            output_shapes = None if loaded.image.refusal else workspace.admitted(lengths)
            loaded.idle.append(workspace)
            if output_shapes is not None:
                yield Choice(keys, lengths, output_shapes)

    def _run(
        self,
        inputs: Values,
        deadline: int | None,
        loop_timeout: int,
        timings: int = 0,
        tried: Choice | None = None,
    ) -> Sequence[Array]:
        shapes, addresses = _shapes(inputs), _addresses(inputs)
        first = tried or self._first_choice(shapes)
        outputs = (
            self._attempt(first, addresses, deadline, loop_timeout, timings) if first and not tried else None
        )
        for choice in () if outputs is not None else self._choices(shapes, inputs):
            if (
                choice != first
                and (outputs := self._attempt(choice, addresses, deadline, loop_timeout, timings)) is not None
            ):
                break
        if outputs is None:
            raise OpFailed("the data gave its tensors shapes that the generated code does not handle")
        return outputs

    def _attempt(
        self,
        choice: Choice,
        addresses: list[int],
        deadline: int | None,
        loop_timeout: int,
        timings: int = 0,
        outputs: Sequence[Array] | None = None,
    ) -> Sequence[Array] | None:
        """The outputs, or None if data has made sizes that need other code. `addresses` cover those given."""
        loaded = self._specialised(choice.keys)
        workspace = _borrowed(loaded)
        try:
            workspace.prepare(choice.lengths, addresses, deadline, loop_timeout, timings)
            if outputs is None:
                outputs = workspace.new_outputs(len(addresses), choice.output_shapes, self._output_types)
            if (status := loaded.pool.run(workspace.argument)) and not self._finish(
                workspace, status, choice.keys
            ):
                return None
            return workspace.with_found(outputs) if loaded.found else outputs
        finally:
            loaded.idle.append(workspace)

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


def _shapes(arrays: Values) -> Shapes:
    return tuple([None if array is None else array.shape for array in arrays])


def _addresses(arrays: Values) -> list[int]:
    return [0 if array is None else address(array) for array in arrays]


def _check_fit(output: Array, shape: Shape | None, dtype: DType) -> None:
    if (output.shape, output.dtype) != (shape, dtype):
        raise BadData(f"an output must be {dtype}{list(shape or ())}, not {output.dtype}{list(output.shape)}")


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
            return Executable(self._refusal(describe(error)), Weights([], [], []))
        return Executable(image, store(tuple(image._replace(constants=[])), image.constants, image.overread))

    def _refusal(self, reason: str) -> Image:
        from nnapy.drivers.cpu.codegen.assemble import compile_image

        return compile_image(Graph((), (), (), ()), self.processor)._replace(refusal=reason)

    def load(self, fields: tuple[Any, ...], weights: Weights) -> Executable:
        return Executable(Image(*fields), weights)

    def dump(self, graph: Graph, form: str) -> str | None:
        from nnapy.drivers.cpu.codegen.printing import dump

        return dump(graph, self.processor, form)
