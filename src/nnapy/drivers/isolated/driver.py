"""The owner's stand-in for a driver in another process."""

import functools
from collections.abc import Callable, Sequence
from typing import Self, cast

from nnapy.drivers.isolated.model import IsolatedBuffer, IsolatedModel
from nnapy.drivers.isolated.process import Process
from nnapy.drivers.isolated.source import DriverSource, Maker
from nnapy.graph import BadData, Graph, Operand
from nnapy.hal import Buffer, Driver, Overhead, PreparedModel, PrepareOptions, Role
from nnapy.lazy import unforked

# What the partitioner is told that the crossing adds: a message, and a copy through a pool.
_CROSSING = Overhead(per_call=50e-6, per_byte=0.1e-9)
_LONGEST_PATIENCE = 1e9


class IsolatedDriver(Driver):
    """The driver that `maker` gives, or the one called `name` among several, in a process of its own.

    A call with no deadline gets `patience` seconds. The process starts again when it is next needed,
    and ends with this object and its compilations, or at `close`.
    """

    def __init__(self, maker: Maker, name: str | None = None, *, patience: float = 60.0) -> None:
        if not patience > 0:
            raise BadData(f"the patience must be a positive number of seconds, not {patience}")
        self._source, self._patience = DriverSource.of(maker, name), min(patience, _LONGEST_PATIENCE)
        self._again = functools.partial(IsolatedDriver, maker, name, patience=patience)
        self._process = Process(self._patience)
        try:
            traits, self.siblings = self._process.call("load", self._source)
        except BaseException:
            self.close()
            raise
        self._process.is_loaded = True
        vars(self).update(traits)
        self._source = self._source._replace(name=self.name)
        self.overhead = Overhead(*map(sum, zip(self.overhead, _CROSSING, strict=True)))

    @property
    def pid(self) -> int | None:
        """Of the process, while there is one."""
        return self._process.pid if self._process.is_alive() else None

    def close(self) -> None:
        """Ends the process now. Any later use starts another."""
        self._process.end("was closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Driver], tuple[()]]:
        """A copy starts a process of its own."""
        return self._again, ()

    def supports(self, graph: Graph) -> Sequence[str | None]:
        return cast(Sequence[str | None], self._running().call("supports", graph))

    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        return IsolatedModel(self._running, graph, options)

    def allocate(self, operand: Operand, roles: Sequence[Role]) -> Buffer | None:
        remotes = [cast(IsolatedModel, role.prepared).remote() for role in roles]
        process = self._running()
        if any(home is not process for home, _ in remotes):
            return None
        # A handle arrives as the model that it stands for.
        theirs = [
            role._replace(prepared=cast(PreparedModel, handle))
            for role, (_, handle) in zip(roles, remotes, strict=True)
        ]
        number = process.call("allocate", operand, theirs)
        return None if number is None else IsolatedBuffer(process, process.handle(number))

    def wait(self) -> None:
        self._running().call("wait")

    def _running(self) -> Process:
        process = self._process
        if not process.is_alive():
            with unforked:
                if self._process is process:
                    self._process = Process(self._patience)
                process = self._process
        if not process.is_loaded:
            process.call("load", self._source)
            process.is_loaded = True
        return process


def isolate_all(maker: Maker) -> list[IsolatedDriver]:
    """Each of the drivers that `maker` gives, in a process of its own."""
    first = IsolatedDriver(maker)
    return [first, *(IsolatedDriver(maker, name) for name in first.siblings if name != first.name)]
