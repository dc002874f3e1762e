"""What a driver implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from nnapy.graph import Array, DeviceType, FeatureLevel, Graph, Preference, Priority


class Performance(NamedTuple):
    """Time and power relative to `nnapi-reference`. Lower is better."""

    time: float = 1.0
    power: float = 1.0


class PrepareOptions(NamedTuple):
    preference: Preference = Preference.FAST_SINGLE_ANSWER
    priority: Priority = Priority.DEFAULT
    # On the clock of `time.monotonic_ns`.
    deadline: int | None = None
    # None means the user's cache folder.
    cache_dir: Path | None = None
    threads: int = 1


class Kernel(NamedTuple):
    """One unit of a prepared model's work, for `nnapy inspect` and `nnapy bench --profile`."""

    name: str
    # The graph's operands that this kernel computes, including those fused away.
    operands: tuple[int, ...]
    multiply_adds: int = 0
    # The arithmetic whose peak bounds it: "float32", "int16" or "int8".
    arithmetic: str = "float32"
    bytes_moved: int = 0


class PreparedModel(ABC):
    """A graph made ready to run. Any number of threads may use it at once."""

    @abstractmethod
    def run(self, inputs: Sequence[Array | None], deadline: int | None = None) -> Sequence[Array]:
        """The outputs, in new arrays. Inputs are C-contiguous, or None where omitted."""

    def bind(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Callable[[], object]:
        """A call that runs on these very arrays, whose shapes are final. One thread uses it at a time."""

        def run() -> None:
            for output, value in zip(outputs, self.run(inputs), strict=True):
                output[...] = value

        return run

    def kernels(self) -> Sequence[Kernel]:
        """The kernels of a graph of static shapes, in the order they run."""
        return ()

    def profile(self, inputs: Sequence[Array | None]) -> Sequence[float]:
        """The seconds that each of `kernels()` takes in one run."""
        return ()


class Driver(ABC):
    name: str
    type: DeviceType = DeviceType.ACCELERATOR
    version: str = "0"
    feature_level: FeatureLevel = FeatureLevel.LEVEL_8
    performance: Performance = Performance()
    # Whether to be offered the operations and types that NNAPI lacks, too.
    beyond_nnapi: bool = False

    @abstractmethod
    def supports(self, graph: Graph) -> Sequence[str | None]:
        """For each operation: None if this device runs it, or else the reason why not."""

    @abstractmethod
    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        """Makes ready a graph of supported operations."""
