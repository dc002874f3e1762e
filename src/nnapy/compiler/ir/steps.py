"""The primitives. A step writes one formula to a view; its core, if any, supplies the accumulator."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar, runtime_checkable

from nnapy.compiler.ir.expr import FLOAT32, INT32, Combine, Expr
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.graph import DType, Shape
from nnapy.graph.size import Unknown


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
    body: list["Item"]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def reads(self) -> list[View]:
        return [port.outer for port in self.inputs]

    def writes(self) -> list[RawBuffer]:
        return [port.outer.buffer for port in self.outputs]


class Measure(NamedTuple):
    """Reads unknowns from data, stops the run if a required size is negative, and then assigns unknowns."""

    # Which `Measuring` can explain a failure, if any.
    number: int = -1
    read: Sequence[tuple[Unknown, View]] = ()
    required: list[int] = []
    assigned: list[tuple[Unknown, int]] = []

    def reads(self) -> list[View]:
        return [view for _, view in self.read]

    def writes(self) -> list[RawBuffer]:
        return []


class Branch(NamedTuple):
    """`test`, and then one of two ways by the bool in `condition`. If it repeats, `then` leads to `test`."""

    test: list["Item"]
    condition: View
    then: list["Item"]
    otherwise: list["Item"]
    repeats: bool

    @property
    def parts(self) -> tuple[list["Item"], ...]:
        return self.test, self.then, self.otherwise

    def reads(self) -> list[View]:
        views = (self.condition, *(view for part in self.parts for item in part for view in item.reads()))
        return [View.of(buffer, (buffer.size,)) for buffer in dict.fromkeys(view.buffer for view in views)]

    def writes(self) -> list[RawBuffer]:
        return []


Item: TypeAlias = Step | Loop | Measure | Branch


class Program(NamedTuple):
    steps: list[Item]
    # None stands for an input that was omitted, or whose value was compiled in.
    inputs: list[View | None]
    # One whose shape depends on data is in a kept buffer, for the caller to copy.
    outputs: list[View]
    # In which ~n stands for the value of unknown n, after the first measure or, if need be, the last.
    output_shapes: list[Shape]
    unknowns: int


def _has_effect(item: Item) -> bool:
    """Beside what it writes."""
    if isinstance(item, Measure):
        return bool(item.read or item.required or item.assigned)
    if isinstance(item, Loop):
        return any(map(_has_effect, item.body))
    return isinstance(item, Branch) or item.result.op == "fail"


def live(items: list[Item]) -> list[Item]:
    """Without those whose results nothing keeps or needs, unless they check an index or a size."""
    needed: set[RawBuffer] = set()
    kept = []
    for item in reversed(items):
        if _has_effect(item) or any(not buffer.is_temporary or buffer in needed for buffer in item.writes()):
            needed.update(view.buffer for view in item.reads())
            kept.append(item)
    return kept[::-1]
