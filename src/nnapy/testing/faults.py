"""Wraps a driver, and makes it fail to order."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from nnapy.graph import BadData, Graph, Operand, Operation
from nnapy.hal import Buffer, Driver, Fence, PreparedModel, PrepareOptions, Reply, Request, Role, Status
from nnapy.hal.driver import TRAITS, prepared_by

# A function is asked at each call. NONE lets the call through.
Fault: TypeAlias = Status | Callable[[], Status]


class FaultyDriver(Driver):
    """`inner`, with a status forced at each `preparation`, asynchronous `launch` or `execution`.

    The three can be changed at any time, and `calls` counts each by name. An execution can be given a
    whole Reply. `takes` narrows what is supported, and `traits` replace what `inner` states.
    """

    def __init__(
        self,
        inner: Driver,
        *,
        preparation: Fault = Status.NONE,
        launch: Fault = Status.NONE,
        execution: Fault | Reply = Status.NONE,
        takes: Callable[[Operation], bool] = lambda operation: True,
        **traits: Any,
    ) -> None:
        if unknown := traits.keys() - TRAITS:
            raise BadData(f"a driver has no trait {min(unknown)!r}: choose from {', '.join(TRAITS)}")
        self.inner, self.takes = inner, takes
        self.preparation, self.launch, self.execution = preparation, launch, execution
        self.calls: Counter[str] = Counter()
        # A name of its own lets it be listed beside the device that it wraps.
        stated = {trait: getattr(inner, trait) for trait in TRAITS} | {"name": f"faulty-{inner.name}"}
        vars(self).update(stated | traits)

    def forced(self, stage: str) -> Reply | None:
        """Counts a call, and gives its forced answer, if it has one."""
        self.calls[stage] += 1
        fault = getattr(self, stage)
        answer = fault() if callable(fault) else fault
        if answer is Status.NONE:
            return None
        return answer if isinstance(answer, Reply) else Reply(answer, message=f"the {stage} was made to fail")

    def supports(self, graph: Graph) -> Sequence[str | None]:
        answers = zip(graph.operations, self.inner.supports(graph), strict=True)
        return [reason if self.takes(operation) else "it was told not to" for operation, reason in answers]

    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        if forced := self.forced("preparation"):
            raise forced.status.error(forced.message)
        return FaultyModel(self, prepared_by(self.inner, graph, options))

    def allocate(self, operand: Operand, roles: Sequence[Role]) -> Buffer | None:
        unwrapped = [role._replace(prepared=cast(FaultyModel, role.prepared).inner) for role in roles]
        return self.inner.allocate(operand, unwrapped)

    def wait(self) -> None:
        self.inner.wait()


class FaultyModel(PreparedModel):
    def __init__(self, driver: FaultyDriver, inner: PreparedModel) -> None:
        self._driver, self.inner = driver, inner

    def execute(self, request: Request) -> Reply:
        return self._driver.forced("execution") or self.inner.execute(request)

    def start(self, request: Request, notify: Callable[[Reply], None]) -> Status:
        return self._launch(lambda: self.inner.start(request, notify), notify)

    def start_fenced(
        self, request: Request, dependencies: Sequence[Fence], notify: Callable[[Reply], None]
    ) -> Status:
        return self._launch(lambda: self.inner.start_fenced(request, dependencies, notify), notify)

    def burst(self) -> PreparedModel:
        return FaultyModel(self._driver, self.inner.burst())

    def _launch(self, start: Callable[[], Status], notify: Callable[[Reply], None]) -> Status:
        if forced := self._driver.forced("launch"):
            return forced.status
        if forced := self._driver.forced("execution"):
            notify(forced)
            return Status.NONE
        return start()
