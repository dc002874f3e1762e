"""What a delegate does for either interpreter: it claims operations, runs them and records failures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from nnapy import runtime
from nnapy.graph import Array, BadState, Error, Graph, ResultCode
from nnapy.hal import Driver
from nnapy.runtime import Compilation
from nnapy.runtime.discovery import REFERENCE, default_devices, is_cpu
from nnapy.tflite.backend import Backend


class DelegateCore:
    """The part of a delegate that interpreters hold on to."""

    def __init__(
        self,
        accelerator: Driver | None,
        use_reference: bool,
        most_partitions: int | None,
        execution_timeout: float | None,
        options: Mapping[str, Any],
    ) -> None:
        self.accelerator, self.use_reference = accelerator, use_reference
        self.most_partitions, self.execution_timeout = most_partitions, execution_timeout
        self.options = options
        self.errno = ResultCode.NO_ERROR
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise BadState("the NnApiDelegate has been closed")

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.check_open()
        try:
            yield
        except Error as error:
            self.errno = error.code
            raise

    def claims(self, graph: Graph) -> list[bool]:
        """For each operation, whether one of the delegate's devices runs it."""
        if self.accelerator:
            devices = [self.accelerator]
        else:
            devices = [d for d in default_devices() if self.use_reference or d.name != REFERENCE]
        if not devices:
            return [False] * len(graph.operations)
        return [refusal is None for refusal in runtime.refusals(graph, devices)]

    def largest(self, partitions: Sequence[Sequence[int]]) -> list[int]:
        """The members of as many of the largest partitions as may be delegated."""
        kept = sorted(partitions, key=len, reverse=True)[: self.most_partitions]
        return sorted(member for partition in kept for member in partition)


class DelegateBackend(Backend):
    """Runs on the accelerator what it claims and the rest on `devices`, and records failures."""

    def __init__(self, core: DelegateCore, threads: int, devices: Sequence[str] | None = None) -> None:
        core.check_open()
        super().__init__(**core.options, threads=threads, devices=devices)
        self.core = core

    def compile(self, graph: Graph, **overrides: Any) -> Compilation:
        with self.core.recording():
            return super().compile(graph, **self._placement(graph), **overrides)

    def _placement(self, graph: Graph) -> dict[str, Any]:
        core, accelerator = self.core, self.core.accelerator
        if accelerator is None:
            return {}
        claims = core.claims(graph)
        if all(claims):
            return {"devices": [accelerator]}
        runs = groupby(range(len(claims)), claims.__getitem__)
        claimed = core.largest([list(run) for is_claimed, run in runs if is_claimed])
        # An installed accelerator must not win back what the limit on partitions took from it.
        others = [device for device in default_devices() if device is not accelerator or is_cpu(device)]
        return {"devices": self.options["devices"] or others, "pinned": dict.fromkeys(claimed, accelerator)}

    def bind(
        self, compilation: Compilation, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Callable[[], object]:
        core = self.core
        with core.recording():
            compute = super().bind(compilation, inputs, outputs)

        def run_against_the_clock() -> None:
            for output, value in zip(outputs, self.run(compilation, inputs), strict=True):
                output[...] = value

        # What `recording` does, without the microsecond that a context manager costs.
        def run() -> None:
            core.check_open()
            try:
                compute()
            except Error as error:
                core.errno = error.code
                raise

        return run_against_the_clock if core.execution_timeout else run

    def run(self, compilation: Compilation, inputs: Sequence[Array]) -> list[Array]:
        with self.core.recording():
            return compilation.run(
                inputs, timeout=self.core.execution_timeout, loop_timeout=self.loop_timeout
            )
