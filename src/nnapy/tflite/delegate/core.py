"""What a delegate does for either interpreter: it claims operations, runs them and records failures."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

from nnapy import runtime
from nnapy.graph import BadState, Error, Graph, ResultCode
from nnapy.hal import Driver
from nnapy.loading.options import CompileOptions, ModelOptions
from nnapy.runtime.discovery import REFERENCE, default_devices, is_cpu

T = TypeVar("T")


class DelegateCore:
    """The part of a delegate that interpreters hold on to."""

    def __init__(
        self,
        accelerator: Driver | None,
        use_reference: bool,
        most_partitions: int | None,
        options: ModelOptions,
    ) -> None:
        self.accelerator, self.use_reference = accelerator, use_reference
        self.most_partitions, self._options = most_partitions, options
        self.errno = ResultCode.NO_ERROR
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise BadState("the NnApiDelegate has been closed")

    def options(self, threads: int, devices: Sequence[str] | None = None) -> ModelOptions:
        """Those that run on the accelerator what it claims and the rest on `devices`, and record failures."""
        self.check_open()
        compiling = self._options.compiling | {"threads": threads, "devices": devices}
        return self._options._replace(
            compiling=compiling,
            place=partial(self._placement, devices),
            watch=self.recorded,
            each_shape=self.accelerator is not None and not self.accelerator.open_sizes,
        )

    def recorded(self, call: Callable[[], T]) -> T:
        self.check_open()
        try:
            return call()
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

    def _placement(self, devices: Sequence[str] | None, graph: Graph) -> CompileOptions:
        if (accelerator := self.accelerator) is None:
            return {}
        claims = self.claims(graph)
        if all(claims):
            return {"devices": [accelerator]}
        runs = groupby(range(len(claims)), claims.__getitem__)
        claimed = self.largest([list(run) for is_claimed, run in runs if is_claimed])
        # An installed accelerator must not win back what the limit on partitions took from it.
        others = [device for device in default_devices() if device is not accelerator or is_cpu(device)]
        return {"devices": devices or others, "pinned": dict.fromkeys(claimed, accelerator)}
