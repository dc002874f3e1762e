"""A graph that a driver has made ready, and the ways to run it."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from nnapy.graph import Array, Operand, OpFailed, Shape
from nnapy.hal.fence import Fence, wait_for_all
from nnapy.hal.request import Reply, Request, Timing
from nnapy.hal.status import Status
from nnapy.ops.control import limited


class Kernel(NamedTuple):
    """One unit of a prepared model's work, for `nnapy inspect` and `nnapy bench --profile`."""

    name: str
    # The graph's operands that this kernel computes, including those fused away.
    operands: tuple[int, ...]
    multiply_adds: int = 0
    # The arithmetic whose peak bounds it: "float32", "int16" or "int8".
    arithmetic: str = "float32"
    bytes_moved: int = 0


class PreparedModel:
    """Any number of threads may use it at once. Override `run` or `execute`; the rest is optional.

    `run` and `bind` take arrays. The other methods take requests, which tell where each tensor
    lies, and the runtime sends those to a class that overrides any of them. Each method may raise.
    """

    takes_requests: ClassVar[bool] = False
    # True if binding notes the loop timeout that is in force, and the call keeps to that.
    binds_limits: ClassVar[bool] = False
    # True if, once prepared, it reads the graph's constants only inside `nnapy.graph.backing.held`.
    holds_constants: bool = False

    def __init_subclass__(cls) -> None:
        methods = ("execute", "start", "start_fenced", "burst")
        cls.takes_requests = any(getattr(cls, name) is not getattr(PreparedModel, name) for name in methods)

    def run(self, inputs: Sequence[Array | None], deadline: int | None = None) -> Sequence[Array]:
        """The outputs, in new arrays. Inputs are C-contiguous, or None where omitted."""
        raise NotImplementedError(f"{type(self).__name__} must override run or execute")

    def bind(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Callable[[], object]:
        """A call that runs on these very arrays, whose shapes are final. One thread uses it at a time."""
        expected = [Operand(output.dtype, output.shape) for output in outputs]

        def run() -> None:
            for output, value in zip(outputs, checked_outputs(self.run(inputs), expected), strict=True):
                output[...] = value

        return run

    def bind_inputs(self, inputs: Sequence[Array | None]) -> Callable[[], Sequence[Array]]:
        """A call that runs on these very inputs, for outputs whose shapes depend on data."""
        return functools.partial(self.run, inputs)

    def output_shapes(self, input_shapes: Sequence[Shape | None]) -> Sequence[Shape | None] | None:
        """Each output's shape, or None where data decides it. By default the runtime infers them."""
        return None

    def execute(self, request: Request) -> Reply:
        """Runs `request` to its end."""
        began = time.monotonic_ns()
        try:
            with limited(request.limits):
                values = self.run(request.read(), request.limits.deadline)
            expected = [argument and argument.operand for argument in request.outputs]
            reply = request.write(checked_outputs(values, expected))
        except Exception as error:
            return Reply.of(error)
        elapsed = time.monotonic_ns() - began
        return reply._replace(timing=Timing(in_driver=elapsed)) if request.measure_timing else reply

    def start(self, request: Request, notify: Callable[[Reply], None]) -> Status:
        """Launches `request`, and gives the status of the launch. If that is NONE, `notify` is called once.

        The caller is never the user's thread, so this may block.
        """
        notify(self.execute(request))
        return Status.NONE

    def start_fenced(
        self, request: Request, dependencies: Sequence[Fence], notify: Callable[[Reply], None]
    ) -> Status:
        """Like `start`, but no argument is touched until every dependency is signalled."""
        wait_for_all(dependencies, request.limits.deadline)
        return self.start(request, notify)

    def burst(self) -> "PreparedModel":
        """What takes `execute` for a series of requests, one at a time, and may keep state between them."""
        return self

    def kernels(self) -> Sequence[Kernel]:
        """The kernels of a graph of static shapes, in the order they run."""
        return ()

    def dump(self, form: str) -> str | None:
        """What a graph of static shapes was compiled to, in a form such as "steps", if there is that form."""
        return None

    def profile(self, inputs: Sequence[Array | None]) -> Sequence[float]:
        """The seconds that each of `kernels()` takes in one run."""
        return ()


class Role(NamedTuple):
    """One use that a buffer will have, and the likelihood that any use is this one."""

    prepared: PreparedModel
    is_input: bool
    position: int
    frequency: float = 1.0


def takes(operand: Operand, value: Array) -> bool:
    return value.dtype == operand.dtype and (value.shape == operand.shape or operand.admits(value.shape))


def checked_outputs(values: Sequence[Array], expected: Sequence[Operand | None]) -> list[Array]:
    """What `run` gave, as C-contiguous arrays. Raises OpFailed unless it agrees with the operands."""
    if len(values) != len(expected):
        raise OpFailed(f"it gave {len(values)} outputs, not {len(expected)}")
    arrays = [np.asarray(value, order="C") for value in values]
    for position, operand in enumerate(expected):
        array = arrays[position]
        if operand is not None and not takes(operand, array):
            raise OpFailed(f"it gave {Operand.constant(array)} for output {position}, which is {operand}")
    return arrays
