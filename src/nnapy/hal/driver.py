"""What a driver implements."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from nnapy.graph import DeviceType, FeatureLevel, Graph, Operand, OpFailed, Preference, Priority
from nnapy.graph.errors import UnavailableDevice
from nnapy.hal.memory import CACHE_LINE, Buffer
from nnapy.hal.prepared import PreparedModel, Role
from nnapy.hal.request import Attributes
from nnapy.hal.status import Status
from nnapy.ops.extension import Extension

if TYPE_CHECKING:
    from pathlib import Path

Finder = TypeVar("Finder", bound=Callable[[], object])


class Performance(NamedTuple):
    """Time and power relative to `nnapi-reference`. Lower is better."""

    time: float = 1.0
    power: float = 1.0


class Overhead(NamedTuple):
    """Seconds that using a device costs besides the work. The defaults suit one in the host's memory."""

    per_call: float = 10e-6
    # For each byte that enters or leaves it.
    per_byte: float = 0.05e-9


class PrepareOptions(NamedTuple):
    preference: Preference = Preference.FAST_SINGLE_ANSWER
    priority: Priority = Priority.DEFAULT
    # On the clock of `time.monotonic_ns`.
    deadline: int | None = None
    # None means the user's cache folder.
    cache_dir: "Path | None" = None
    threads: int = 1
    # Set if the user gave a token: 32 bytes that also stand for this graph, driver and these options.
    cache_token: bytes | None = None
    attributes: Attributes = {}

    def cache_file(self, suffix: str = "") -> "Path | None":
        """Where the driver may keep what it prepared, if the user asked for caching."""
        if self.cache_dir is None or self.cache_token is None:
            return None
        return self.cache_dir / (self.cache_token.hex() + suffix)


class Driver(ABC):
    name: str
    type: DeviceType = DeviceType.ACCELERATOR
    version: str = "0"
    feature_level: FeatureLevel = FeatureLevel.LEVEL_8
    extensions: Sequence[Extension] = ()
    # Whether to be offered the operations and types that NNAPI lacks, too.
    beyond_nnapi: bool = False
    # Whether one prepared model is quick at any size and trip count. If not, a file has one for each shape.
    open_sizes: bool = False
    # False for a device that is used only when named.
    automatic: bool = True

    performance: Performance = Performance()
    # Exceptions to `performance`, by NumPy's name for the element type. "relaxed" is relaxed float32.
    performance_by_type: Mapping[str, Performance] = {}
    overhead: Overhead = Overhead()
    # Powers of two that the address and the length of an argument should be multiples of.
    alignment: int = CACHE_LINE
    padding: int = 1

    @abstractmethod
    def supports(self, graph: Graph) -> Sequence[str | None]:
        """For each operation: None if this device runs it, or else the reason why not."""

    @abstractmethod
    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        """Makes ready a graph of supported operations."""

    def start_prepare(
        self, graph: Graph, options: PrepareOptions, notify: Callable[[PreparedModel | Exception], None]
    ) -> Status:
        """Launches `prepare`, and gives the launch's status. If that is NONE, `notify` is called once."""
        notify(self.prepare(graph, options))
        return Status.NONE

    def performance_of(self, operand: Operand, relaxed: bool) -> Performance:
        """The figures for an operation whose first input is `operand`."""
        if not self.performance_by_type:
            return self.performance
        exact = self.performance_by_type.get(operand.dtype.name, self.performance)
        is_relaxed = relaxed and operand.dtype == np.float32
        return self.performance_by_type.get("relaxed", exact) if is_relaxed else exact

    def peak_multiply_adds(self, arithmetic: str, threads: int) -> float | None:
        """How many it can do in a second, if it knows, in a `Kernel`'s arithmetic."""
        return None

    def allocate(self, operand: Operand, roles: Sequence[Role]) -> Buffer | None:
        """A buffer on the device for these roles, or None to let the runtime use shared memory."""
        return None

    def wait(self) -> None:  # noqa: B027 (most devices are always ready)
        """Returns once the device is ready for use."""

    def __repr__(self) -> str:
        return f"<device {self.name}>"


# What a driver states about itself.
TRAITS = tuple(Driver.__annotations__)


def checked_drivers(made: object) -> tuple[Driver, ...]:
    """The drivers in what an entry point gave."""
    drivers = tuple(made) if isinstance(made, list | tuple) else (made,)
    if not drivers:
        raise UnavailableDevice("it found no device")
    for driver in drivers:
        if not isinstance(driver, Driver) or not isinstance(getattr(driver, "name", None), str):
            raise UnavailableDevice(f"it gave a {type(driver).__name__}, not a Driver with a name")
    return drivers


def prepared_by(driver: Driver, graph: Graph, options: PrepareOptions) -> PreparedModel:
    """Has `driver` prepare `graph` in whichever way it implements, and waits for the result."""
    if type(driver).start_prepare is Driver.start_prepare:
        prepared: object = driver.prepare(graph, options)
    else:
        from nnapy.hal.callbacks import called_back  # Brings in queue and threading.

        prepared = called_back(functools.partial(driver.start_prepare, graph, options), options.deadline)
    if isinstance(prepared, Exception):
        raise prepared
    if not isinstance(prepared, PreparedModel):
        raise OpFailed(f"it prepared a {type(prepared).__name__}, not a PreparedModel")
    return prepared


def probed_if(has_hardware: Callable[[], bool]) -> Callable[[Finder], Finder]:
    """Marks an entry point as slow to call: default compilations skip it unless `has_hardware()`.

    Listing or naming devices calls it regardless.
    """

    def mark(finder: Finder) -> Finder:
        setattr(finder, "has_hardware", has_hardware)  # noqa: B010 (a function or a class)
        return finder

    return mark
