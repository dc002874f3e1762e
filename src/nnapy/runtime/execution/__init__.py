"""One application of a compilation to a set of buffers, and the states it goes through."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

from nnapy.graph import Array, BadData, BadState, Error, PartialShape
from nnapy.graph.limits import TimeLimits
from nnapy.hal import Buffer, Fence, Reply, Status
from nnapy.hal.memory import tensor_in
from nnapy.runtime import checks
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.event import Event, Work
from nnapy.runtime.execution.arguments import BoundArgument, ShapeOverride, binding_of, overridden
from nnapy.runtime.execution.burst import Burst
from nnapy.runtime.execution.computation import Computation, Gate, all_bound
from nnapy.runtime.memory import ArgumentUse
from nnapy.runtime.program.segments import Bound, RunOptions


class Duration(IntEnum):
    """The fenced ones leave out the wait for dependencies."""

    ON_HARDWARE = 0
    IN_DRIVER = 1
    FENCED_ON_HARDWARE = 2
    FENCED_IN_DRIVER = 3


class Execution:
    """Set it up, then compute. Only a reusable one computes again, and always on the same buffers."""

    def __init__(
        self,
        compilation: Compilation,
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        *,
        reusable: bool = False,
        padding: bool = False,
        measure_timing: bool = False,
        timeout: float | None = None,
        loop_timeout: float | None = None,
    ) -> None:
        if not isinstance(compilation, Compilation):
            raise checks.wrong_kind("the compilation", "a Compilation", compilation)
        self.compilation, self._program = compilation, compilation.program
        self._inputs: list[BoundArgument | None] = [None] * len(compilation.inputs)
        self._outputs: list[BoundArgument | None] = [None] * len(compilation.outputs)
        self._reusable, self._padding = reusable, padding
        self._timeout: float | None = None
        self._options = RunOptions()
        # Preparation ends once started. Computation lasts while the lock is held.
        self._started = False
        self._computing = threading.Lock()
        self._computation: Computation | None = None
        # Of the last computation, unless it failed with anything but too small an output.
        self._reply: Reply | None = None
        # Set while the last computation stands as a success that it would only repeat.
        self._repeat: Bound | None = None
        if measure_timing:
            self.set_measure_timing(True)
        if timeout is not None:
            self.set_timeout(timeout)
        if loop_timeout is not None:
            self.set_loop_timeout(loop_timeout)
        for index, data in enumerate(inputs):
            self.set_input(index, data)
        for index, data in enumerate(outputs):
            self.set_output(index, data)

    def set_input(
        self,
        index: int,
        data: Any,
        *,
        shape: ShapeOverride = None,
        offset: int = 0,
        length: int | None = None,
    ) -> None:
        """Binds an array, any other buffer, part of a Memory, or None to omit it. Nothing is copied."""
        self._bind(ArgumentUse(self.compilation, "input", index), data, shape, offset, length)

    def set_output(
        self,
        index: int,
        data: Any,
        *,
        shape: ShapeOverride = None,
        offset: int = 0,
        length: int | None = None,
    ) -> None:
        """Like `set_input`. Where the shape is not fully known, the buffer is only room for the result."""
        self._bind(ArgumentUse(self.compilation, "output", index), data, shape, offset, length)

    def set_reusable(self, reusable: bool) -> None:
        self._check_preparing()
        self._reusable = reusable

    def set_padding(self, enabled: bool) -> None:
        """Whether buffers may be longer than their tensors."""
        self._check_preparing()
        if any(self._inputs) or any(self._outputs):
            raise BadState("padding must be set before any input or output is bound")
        self._padding = enabled

    def set_measure_timing(self, measure: bool) -> None:
        self.compilation.require_one_device("timing")
        self._check_preparing()
        self._options = self._options._replace(measure_timing=measure)

    def set_timeout(self, seconds: float) -> None:
        self.compilation.require_one_device("an execution timeout")
        self._check_preparing()
        checks.nanoseconds(seconds)
        self._timeout = seconds

    def set_loop_timeout(self, seconds: float) -> None:
        self._check_preparing()
        self._options = self._options._replace(limits=TimeLimits(None, checks.loop_nanoseconds(seconds)))

    def add_extension_attribute(self, extension: str, code: int, value: bytes) -> None:
        self.compilation.require_one_device("an extension attribute")
        self._check_preparing()
        attributes = self.compilation.with_attribute(self._options.attributes, extension, code, value)
        self._options = self._options._replace(attributes=attributes)

    def compute(self, burst: Burst | None = None) -> None:
        """Runs on this thread."""
        if burst is not None:
            with burst.claimed_for(self.compilation) as opened:
                if self._repeat is not None:
                    return self.compute()
                return self._complete(self._begin(), self._options_now(bursts=opened))
        if self._repeat is not None and self._computing.acquire(False):
            try:
                # Asked again, because another thread's run may have failed in between.
                if (repeat := self._repeat) is not None:
                    return repeat.run()
            except BaseException as error:
                self._reply = self._repeat = None
                if isinstance(error, BadData) and self._computation:
                    raise self._computation.failure(error) from error.__cause__
                raise
            finally:
                self._computing.release()
        return self._complete(self._begin(), self._options_now())

    def start(self) -> Event:
        """Runs on another thread. The event has no fence."""
        computation = self._begin(Computation.check_memories)
        return self._launch(
            functools.partial(self._complete, computation, self._options_now(asynchronous=True))
        )

    def start_fenced(self, dependencies: Sequence[Event] = (), timeout: float | None = None) -> Event:
        """Runs once every dependency has succeeded, and for at most `timeout` from then. Never blocks."""
        if not isinstance(dependencies, Iterable):
            raise checks.wrong_kind("the dependencies", "a sequence of events", dependencies)
        waited = tuple(dependencies)

        def check(computation: Computation) -> None:
            if timeout:
                checks.nanoseconds(timeout)
                self.compilation.require_one_device("a timeout after the fences")
            if not all(isinstance(event, Event) for event in waited):
                raise BadData("each dependency must be an Event; Event.from_fd makes one of a descriptor")
            for position, (operand, storage, _) in enumerate(computation.outputs):
                if storage is not None and not operand.is_static:
                    raise BadData(f"output {position} is {operand}, but a fenced run needs its full shape")

        computation, options = self._begin(check), self._options_now()
        job = functools.partial(self._complete, computation, options, Gate(waited, timeout))
        return self._launch(job, fenced=True)

    @property
    def in_flight(self) -> bool:
        return self._computing.locked()

    def output_shape(self, index: int) -> PartialShape:
        """Known after success, and after OutputInsufficientSize as far as the device could tell."""
        return self._last_reply().shapes[checks.position_in(self._outputs, index, "output")].shape

    def output_dimensions(self, index: int) -> tuple[int, ...]:
        """The shape as NNAPI gives it: 0 for what is unknown, and an error for a scalar."""
        if not (shape := self.output_shape(index)):
            raise BadData(f"output {index} has no dimensions")
        return tuple(length or 0 for length in shape)

    def output_fits(self, index: int) -> bool:
        return self._last_reply().shapes[checks.position_in(self._outputs, index, "output")].sufficient

    def output(self, index: int) -> Array:
        """The part of its buffer that the output fills, in its shape. A device's buffer is copied."""
        shape = self.output_shape(index)
        operand, storage, _ = all_bound(self._outputs, "output")[index]
        if self._last_reply().status is not Status.NONE or storage is None:
            raise BadState(f"output {index} was not computed: it is omitted, or a buffer was too small")
        if isinstance(storage, Buffer):
            return storage.read()
        return tensor_in(storage, operand._replace(shape=shape))

    def duration(self, kind: Duration = Duration.IN_DRIVER) -> float | None:
        """The seconds that the last computation took, or None if the device does not tell."""
        kind, reply = checks.member(Duration, kind), self._last_reply()
        if reply.status is not Status.NONE or not self._options.measure_timing:
            raise BadState("a duration needs a successful execution with measure_timing")
        on_hardware = kind in (Duration.ON_HARDWARE, Duration.FENCED_ON_HARDWARE)
        elapsed = reply.timing.on_device if on_hardware else reply.timing.in_driver
        waited = self._computation.waited_ns if self._computation and kind is Duration.IN_DRIVER else 0
        return None if elapsed is None else (elapsed + waited) / 1e9

    def _check_preparing(self) -> None:
        if self._started:
            raise BadState("the execution cannot be changed once it has started")

    def _bind(
        self, use: ArgumentUse, data: Any, shape: ShapeOverride, offset: int, length: int | None
    ) -> None:
        self._check_preparing()
        bindings, operands = self._inputs, self.compilation.inputs
        if use.noun == "output":
            bindings, operands = self._outputs, self.compilation.outputs
        index = checks.position_in(bindings, use.position, use.noun)
        try:
            operand = overridden(operands[index], shape)
            binding = binding_of(use, operand, data, offset, length, self._padding)
            if bindings[index] is not None:
                raise BadState("it is already bound")
        except Error as error:
            raise error.within(f"{use.noun} {index}") from error.__cause__
        bindings[index] = binding

    def _begin(self, check: Callable[[Computation], None] = lambda _: None) -> Computation:
        """Enters the computation state. A failure after that completes the execution."""
        if not self._computing.acquire(blocking=False):
            raise BadState("the execution is already computing")
        try:
            if self._started and not self._reusable:
                raise BadState("the execution has completed, and only a reusable one computes again")
            self._started, self._reply, self._repeat = True, None, None
            if self._computation is None:
                bindings = all_bound(self._inputs, "input"), all_bound(self._outputs, "output")
                self._computation = Computation(self.compilation, bindings[0], bindings[1], self._options)
            check(self._computation)
        except BaseException:
            self._computing.release()
            raise
        return self._computation

    def _options_now(self, **particulars: Any) -> RunOptions:
        if not (self._timeout or particulars):
            return self._options
        limits = self._options.limits._replace(deadline=checks.deadline_in(self._timeout))
        return self._options._replace(limits=limits, **particulars)

    def _launch(self, job: Callable[[], None], fenced: bool = False) -> Event:
        try:
            return Work(job, Fence() if fenced else None)
        except Error:
            self._computing.release()
            raise

    def _complete(self, computation: Computation, options: RunOptions, gate: Gate | None = None) -> None:
        """Runs, and leaves the computation state."""
        try:
            reply = self._reply = computation.run(options, gate)
            if reply.status is not Status.NONE:
                raise computation.shortage(reply.shapes)
            is_plain = not (self._timeout or options.measure_timing or options.attributes)
            if self._reusable and is_plain and gate is None and not options.asynchronous:
                self._repeat = computation.bound
        finally:
            self._computing.release()

    def _last_reply(self) -> Reply:
        if not self._started or self.in_flight:
            raise BadState("the execution has not completed")
        if self._reply is None:
            raise BadState("the execution failed")
        return self._reply
