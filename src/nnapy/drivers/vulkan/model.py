"""A graph on a GPU: compiled for each shape of its inputs, and run on the caller's memory where it can be."""

import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from nnapy.drivers.specialising import CodeMaker, InputKey, SpecialisingModel
from nnapy.drivers.vulkan.api import check_not_forked, translated
from nnapy.drivers.vulkan.buffers import DeviceBuffer
from nnapy.drivers.vulkan.device import Device
from nnapy.drivers.vulkan.executable import Executable, Place, Region
from nnapy.drivers.vulkan.memory import Allocation, page_offset
from nnapy.graph import Array, BadData, Graph, Operand
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.hal import (
    Argument,
    Buffer,
    Kernel,
    OutputShape,
    PrepareOptions,
    Reply,
    Request,
    SharedMemory,
    Status,
    Timing,
)
from nnapy.hal.memory import bytes_of, tensor_in
from nnapy.hal.request import tensors_of

# Copying less than this costs less than having the device map it.
SMALLEST_IMPORT = 16384
# A bound array is mapped once it has been copied this often, since only a long use repays that.
RUNS_BEFORE_IMPORT = 4


class VulkanModel(SpecialisingModel[Executable]):
    def __init__(
        self, graph: Graph, options: PrepareOptions, device: Device, maker: CodeMaker[Executable]
    ) -> None:
        super().__init__(graph, options, maker)
        self._device = device

    def execute(self, request: Request) -> Reply:
        began = time.monotonic_ns()
        try:
            check_not_forked()
            with translated():
                reply = self._execute(request)
        except Exception as error:
            return Reply.of(error)
        if not request.measure_timing or reply.status is not Status.NONE:
            return reply
        return reply._replace(timing=Timing(in_driver=time.monotonic_ns() - began))

    def _execute(self, request: Request) -> Reply:
        keys = tuple(
            argument and InputKey(argument.operand.dims, self._parameter(request, argument, position))
            for position, argument in enumerate(request.inputs)
        )
        loaded = self._specialised(keys)
        results = list(map(Operand, self._output_types, loaded.image.output_shapes))
        shapes = [
            OutputShape(result.shape, _has_room(request, argument, result))
            for argument, result in zip(request.outputs, results, strict=True)
        ]
        if not all(shape.sufficient for shape in shapes):
            return Reply(Status.OUTPUT_INSUFFICIENT_SIZE, shapes)
        for argument, result in zip(request.outputs, results, strict=True):
            if argument and isinstance(buffer := request.pools[argument.pool], DeviceBuffer):
                buffer.resize(result.dims)
        places = self._places(request)
        _check_in_time(request)
        if fault := loaded.run(places):
            raise fault.error(self.graph)
        _check_in_time(request)
        return Reply(Status.NONE, shapes)

    def bind(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Callable[[], object]:
        graph, shapes = self.graph, [output.shape for output in outputs]
        request = Request.of(tensors_of(graph.parameters, inputs), tensors_of(graph.results, outputs))
        fixed = None if self._parameters else self._executable(inputs)
        places, runs = self._places(request), itertools.count()

        def run() -> None:
            check_not_forked()
            loaded = fixed or self._executable(inputs)
            if loaded.image.output_shapes != shapes:
                raise BadData(f"the outputs have the shapes {loaded.image.output_shapes}, not {shapes}")
            if next(runs) == RUNS_BEFORE_IMPORT:
                places[:] = map(self._imported, places)
            with translated():
                if fault := loaded.run(places):
                    raise fault.error(graph)

        return run

    def _imported(self, place: Place) -> Place:
        if not isinstance(place, np.ndarray) or len(place) < SMALLEST_IMPORT:
            return place
        if not (pages := self._device.pages_of(place)):
            return place
        pages.bytes = place  # Keeps them alive.
        return self._region(pages, page_offset(place))

    def _region(self, imported: Allocation, offset: int) -> Region:
        return Region(imported, offset, self._device.is_unified and offset % self._device.alignment == 0)

    def _places(self, request: Request) -> list[Place]:
        return [each and self._place(request, each) for each in (*request.inputs, *request.outputs)]

    def _parameter(self, request: Request, argument: Argument, position: int) -> bytes | None:
        if position not in self._parameters:
            return None
        storage = request.storage(argument)
        return (
            storage.read() if isinstance(storage, Buffer) else tensor_in(storage, argument.operand)
        ).tobytes()

    def _place(self, request: Request, argument: Argument) -> Place:
        pool, device = request.pools[argument.pool], self._device
        if isinstance(pool, DeviceBuffer) and pool.device is device:
            return Region(pool.allocation, 0, is_direct=True)
        is_large = argument.length >= SMALLEST_IMPORT
        if isinstance(pool, SharedMemory) and is_large and (imported := device.imported(pool)):
            return self._region(imported, argument.offset)
        storage = request.storage(argument)
        if isinstance(storage, Buffer):
            raise BadData("the memory belongs to another device")
        return storage

    def kernels(self) -> Sequence[Kernel]:
        return self._static.image.kernels if self._static and self._device.timestamp_bits else []

    @translated()
    def profile(self, inputs: Sequence[Array | None]) -> Sequence[float]:
        check_not_forked()
        seconds = np.zeros(len(self.kernels()))
        if self._static and seconds.size:
            places = [None if array is None else bytes_of(array) for array in inputs]
            self._static.run([*places, *[None] * len(self._output_types)], seconds)
        return list(seconds)


def _has_room(request: Request, argument: Argument | None, result: Operand) -> bool:
    return (
        not argument or isinstance(request.pools[argument.pool], Buffer) or result.nbytes <= argument.length
    )


def _check_in_time(request: Request) -> None:
    deadline = request.limits.deadline
    if deadline is not None and time.monotonic_ns() > deadline:
        raise MissedDeadlineTransient("the deadline passed before the GPU had finished")
