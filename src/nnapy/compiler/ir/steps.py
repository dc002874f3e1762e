"""The primitives. A step writes one formula to a view; its core, if any, supplies the accumulator."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from nnapy.compiler.ir.expr import FLOAT32, INT32, Combine, Expr
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.graph import DType, Shape


class Core(Protocol):
    def reads(self) -> list[View]: ...


if TYPE_CHECKING:
    from typing_extensions import TypeVar as WithDefault

    CoreT = WithDefault("CoreT", bound=Core | None, default=Core | None, covariant=True)
else:
    CoreT = TypeVar("CoreT")
OtherCore = TypeVar("OtherCore", bound=Core | None)


@runtime_checkable
class RowwiseCore(Core, Protocol):
    """A core whose views all start with the step's own axes, so that those can be rearranged."""

    def with_views(self, change: Callable[[View], View]) -> Self: ...


class Reduction(NamedTuple):
    """`body`, over the step's shape and then `extent`, combined along `extent`. Its views may overlap."""

    combine: Combine
    body: Expr
    extent: Shape
    # Whether floats must be added one after another, so that every device rounds them alike.
    in_order: bool = False

    def reads(self) -> list[View]:
        return [node.view for node in self.body.loads()]

    def with_views(self, change: Callable[[View], View]) -> "Reduction":
        return self._replace(body=self.body.with_views(change))


class Contraction(NamedTuple):
    """accumulator[*rows, n] = Σ (x[*rows, *depth] − x_zero) × (weights[*rows, *depth, n] − weights_zero).

    Both are float32, or both are integers, which accumulate in int32. Weights have stride 0 along the
    rows that share them.
    """

    x: View
    weights: View
    x_zero: int = 0
    weights_zero: int = 0

    @property
    def sum_type(self) -> DType:
        return FLOAT32 if self.x.dtype.kind == "f" else INT32

    def reads(self) -> list[View]:
        return [self.x, self.weights]

    def with_views(self, change: Callable[[View], View]) -> "Contraction":
        return self._replace(x=change(self.x), weights=change(self.weights))


class Depthwise(NamedTuple):
    """Each channel of x[batch, y, x, channel] convolved with its own weights[y, x, channel].

    Types and zeros are as in a contraction. Taps outside `x` count for nothing.
    """

    x: View
    weights: View
    x_zero: int
    weights_zero: int
    stride: Shape
    dilation: Shape
    margin: Shape  # the padding above and to the left

    @property
    def sum_type(self) -> DType:
        return FLOAT32 if self.x.dtype.kind == "f" else INT32

    def reads(self) -> list[View]:
        return [self.x, self.weights]


class Step(NamedTuple, Generic[CoreT]):
    """Steps that write to one buffer write different parts of it, all before any step reads it."""

    out: View
    result: Expr
    core: CoreT
    # The graph's operands that this computes.
    operands: tuple[int, ...] = ()

    def reads(self) -> list[View]:
        core: Core | None = self.core
        return [node.view for node in self.result.loads()] + (core.reads() if core else [])

    def writes(self) -> list[RawBuffer]:
        return [self.out.buffer]

    def formulas(self) -> Iterator[Expr]:
        yield self.result
        if isinstance(self.core, Reduction):
            yield self.core.body

    def with_core(self, core: OtherCore) -> "Step[OtherCore]":
        return Step(self.out, self.result, core, self.operands)

    def with_formulas(self, change: Callable[[Expr], Expr]) -> "Step[CoreT]":
        core = self.core
        if isinstance(core, Reduction):
            core = core._replace(body=change(core.body))
        return self._replace(result=change(self.result), core=core)

    def with_views(self, change: Callable[[View], View]) -> "Step[CoreT]":
        """With the iteration changed: `change` rearranges the leading axes, which all views share."""
        assert self.core is None or isinstance(self.core, RowwiseCore)
        core = self.core.with_views(change) if isinstance(self.core, RowwiseCore) else self.core
        return self._replace(out=change(self.out), result=self.result.with_views(change), core=core)


class Port(NamedTuple):
    """In iteration i of a loop, `inner` is the dense view `outer[i]`."""

    inner: RawBuffer
    outer: View


class Loop(NamedTuple):
    """`body`, run once for each index of its ports' leading axis."""

    length: int
    body: list["Step | Loop"]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def reads(self) -> list[View]:
        return [port.outer for port in self.inputs]

    def writes(self) -> list[RawBuffer]:
        return [port.outer.buffer for port in self.outputs]


class Program(NamedTuple):
    steps: list[Step | Loop]
    # None stands for an input that was omitted, or whose value was compiled in.
    inputs: list[View | None]
    outputs: list[View]


def _can_fail(step: Step | Loop) -> bool:
    return any(map(_can_fail, step.body)) if isinstance(step, Loop) else step.result.op == "fail"


def live(steps: list[Step | Loop]) -> list[Step | Loop]:
    """Without the steps that no external buffer depends on, unless they check an index."""
    needed: set[RawBuffer] = set()
    kept = []
    for step in reversed(steps):
        if _can_fail(step) or any(buffer.external or buffer in needed for buffer in step.writes()):
            needed.update(view.buffer for view in step.reads())
            kept.append(step)
    return kept[::-1]
