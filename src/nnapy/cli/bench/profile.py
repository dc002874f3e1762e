"""The time of each layer and each kernel against its limit, for `nnapy bench` and `nnapy inspect`."""

import functools
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnapy.cli.layers import FusedLayer, layers_of
from nnapy.cli.loaded import compilation_for, with_variables
from nnapy.graph import Array, Graph
from nnapy.hal import Driver
from nnapy.loading.loaded import LoadedModel

_LEAST_RUNS, _MOST_RUNS = 3, 200
_TRACED_RUNS = 10
_MOST_NAMES = 3


class KernelTime(NamedTuple):
    name: str
    device: str
    # The tensor that it writes last.
    output: str
    multiply_adds: int
    arithmetic: str
    bytes_moved: int
    # The time of its multiply-adds at this machine's peak rate. None unless the device knows that.
    limit_seconds: float | None
    # Its time in each run.
    runs: list[float]

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    @property
    def share_of_peak(self) -> float | None:
        return self.limit_seconds / self.seconds if self.limit_seconds and self.seconds else None

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"seconds": self.seconds, "share_of_peak": self.share_of_peak}
        del fields["runs"]
        return fields


class Profile(NamedTuple):
    kernels: list[KernelTime]
    # As JSON.
    layers: list[dict[str, Any]]

    def as_json(self) -> dict[str, Any]:
        return {"layers": self.layers, "kernels": [kernel.as_json() for kernel in self.kernels]}


def profiled(net: LoadedModel, inputs: Sequence[Array], threads: int, seconds: float = 0.3) -> Profile:
    compilation = compilation_for(net, inputs)
    values = with_variables(net, inputs)
    kernels = compilation.profile(values)  # This run warms the caches, and is not counted.
    runs: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append([elapsed for _, _, elapsed in compilation.profile(values)])
    timed = []
    for (partition, kernel, _), *times in zip(kernels, *runs, strict=True):
        device = partition.device.name
        peak = kernel.multiply_adds and _peak(partition.device, kernel.arithmetic, threads)
        limit = kernel.multiply_adds / peak if peak else None
        output = compilation.graph.operands[kernel.operands[-1]].name if kernel.operands else ""
        work = kernel.multiply_adds, kernel.arithmetic, kernel.bytes_moved
        timed.append(KernelTime(kernel.name, device, output, *work, limit, times))
    layers = layers_of(compilation.graph, [kernel for _, kernel, _ in kernels])
    return Profile(timed, [_layer_time(compilation.graph, layer, timed) for layer in layers])


def _layer_time(graph: Graph, layer: FusedLayer, timed: Sequence[KernelTime]) -> dict[str, Any]:
    kernels, operations = [timed[n] for n in layer.kernels], [graph.operations[n] for n in layer.operations]
    seconds = sum(kernel.seconds for kernel in kernels)
    limit = sum(kernel.limit_seconds or 0 for kernel in kernels) or None
    names = [operation.op.name for operation in operations] or ["copy"]
    return {
        "name": " + ".join(
            names
            if len(names) <= _MOST_NAMES
            else [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
        ),
        "operations": layer.operations,
        "kernels": layer.kernels,
        "device": max(kernels, key=lambda kernel: kernel.seconds).device,
        "output": graph.outputs_of(operations[-1])[0].name if operations else "",
        "multiply_adds": sum(kernel.multiply_adds for kernel in kernels),
        "bytes_moved": sum(kernel.bytes_moved for kernel in kernels),
        "seconds": seconds,
        "limit_seconds": limit,
        "share_of_peak": limit / seconds if limit and seconds else None,
    }


@functools.cache
def _peak(device: Driver, arithmetic: str, threads: int) -> float | None:
    return device.peak_multiply_adds(arithmetic, threads)


def trace_events(model: str, process: int, kernels: Sequence[KernelTime]) -> list[dict[str, Any]]:
    """The first runs, in the Trace Event format. Durations are as measured, and laid end to end."""
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": process, "args": {"name": model}}
    ]
    track = {"ph": "X", "pid": process, "tid": process}
    # Whole nanoseconds, so that rounding cannot make neighbours overlap.
    clock = 0
    runs = zip(*(kernel.runs[:_TRACED_RUNS] for kernel in kernels), strict=True)
    for number, times in enumerate(runs):
        lengths = [max(round(seconds * 1e9), 2) for seconds in times]
        events.append(
            track | {"name": f"run {number}", "cat": "run", "ts": clock / 1e3, "dur": sum(lengths) / 1e3}
        )
        for kernel, length in zip(kernels, lengths, strict=True):
            span = {"ts": clock / 1e3, "dur": (length - 1) / 1e3}
            events.append(
                track | span | {"name": kernel.name, "cat": kernel.device, "args": kernel.as_json()}
            )
            clock += length
        clock += 1000
    return events
