"""The immutable graph that every front end makes and every driver receives."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from nnapy.graph.operand import Array, Operand, Shape

Inputs = Sequence[Operand | None]


# Behaves as a frozen dataclass. Real ones would add half a millisecond each to the import.
@dataclass_transform(frozen_default=True, kw_only_default=True)
def _is_class_variable(kind: object) -> bool:
    return "ClassVar" in kind if isinstance(kind, str) else getattr(kind, "__origin__", kind) is ClassVar


class Op:
    """What an operation computes. A subclass is a record, whose annotated variables are its attributes."""

    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()
    # False where the result depends on more than the inputs, so that it is never folded.
    pure: ClassVar[bool] = True
    # False where only the inputs' shapes matter, so that it folds as soon as they are known.
    reads_values: ClassVar[bool] = True
    # Whether the compiler has a rule for it. Stated here, so that a warm start need not import the rules.
    compiled: ClassVar[bool] = False
    # Whether that rule needs a procedure: work that only a CPU does well.
    sequential: ClassVar[bool] = False
    # Whether that rule computes with complex numbers. One that is `exact` can move them in any case.
    is_complex: ClassVar[bool] = False
    # Whether it only moves or picks values, so that its results need no rounding.
    exact: ClassVar[bool] = False
    # For estimates: how often it is taken to run each of its subgraphs.
    subgraph_runs: ClassVar[float] = 1.0
    # Whether its integer attributes may be sizes that a run reads from data.
    takes_sizes: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        own = (field for field, kind in cls.__annotations__.items() if not _is_class_variable(kind))
        inherited = (field for base in cls.__bases__ if issubclass(base, Op) for field in base.fields)
        cls.fields = tuple(dict.fromkeys((*inherited, *own)))

    def __init__(self, **attributes: Any) -> None:
        if unknown := attributes.keys() - self.fields:
            raise TypeError(f"{self.name} has no attribute {', '.join(sorted(unknown))}")
        self.__dict__.update(attributes)
        if missing := [field for field in self.fields if not hasattr(self, field)]:
            raise TypeError(f"{self.name} needs the attribute {', '.join(missing)}")

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        """The shape of each output, or None where it depends on values not yet known.

        Every input's shape is known. This is also where attributes, shapes and element types are
        checked against each other: code is generated from whatever passes. Raises BadData.
        """
        raise NotImplementedError

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        """The stored value of each output, computed plainly. Every input holds its value."""
        raise NotImplementedError

    @classmethod
    def multiply_adds(cls, inputs: Sequence[Shape], output_size: int) -> float:
        """For estimates, given guesses at the shapes."""
        return 0

    def passes(self, inputs: Sequence[Shape]) -> int:
        """For estimates: about how often the reference goes over its data."""
        return 1

    def padded(self) -> "Op | None":
        """Where the data decides how many rows there are: with room for the most, and then their count."""
        return None

    @property
    def attributes(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.fields}

    def subgraphs(self) -> Iterator["Graph"]:
        """The graphs that this operation calls."""
        return iter(())

    def replace(self, **attributes: Any) -> Self:
        return type(self)(**self.attributes | attributes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"the attributes of {self.name} are read-only")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.attributes == other.attributes

    def __hash__(self) -> int:
        return hash((type(self), *self.attributes.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.attributes.items())})"


class Operation(NamedTuple):
    """`op` applied to operands, named by index. None marks an omitted input."""

    op: Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]

    @property
    def reads(self) -> tuple[int, ...]:
        inputs: tuple[Any, ...] = self.inputs
        return tuple([index for index in inputs if index is not None] if None in inputs else inputs)


class Graph(NamedTuple):
    """Operations in an order that can be run. Each operand is written once; nothing keeps state."""

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Whether float32 may be computed with the range and precision of float16.
    relaxed: bool = False

    @property
    def parameters(self) -> list[Operand]:
        return [self.operands[index] for index in self.inputs]

    @property
    def results(self) -> list[Operand]:
        return [self.operands[index] for index in self.outputs]

    def inputs_of(self, operation: Operation) -> list[Operand | None]:
        return [None if index is None else self.operands[index] for index in operation.inputs]

    def outputs_of(self, operation: Operation) -> list[Operand]:
        return [self.operands[index] for index in operation.outputs]

    def pruned(self) -> "Graph":
        """Without the operations that no output depends on. Operands keep their indexes."""
        needed = set(self.outputs)
        kept = []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.reads)
                kept.append(operation)
        return self._replace(operations=tuple(reversed(kept)))

    def extract(self, operations: Sequence[Operation], outputs: Sequence[int]) -> tuple["Graph", list[int]]:
        """A graph of these operations with only the operands they use, and each operand's index here."""
        written = {index for operation in operations for index in operation.outputs}
        indexes = sorted(written.union(*(operation.reads for operation in operations)))
        inputs = [index for index in indexes if index not in written and self.operands[index].value is None]
        # A part that is the whole keeps the order of its arguments.
        if set(inputs) == set(self.inputs):
            inputs = list(self.inputs)
        if sorted(outputs) == sorted(self.outputs):
            outputs = self.outputs
        new = {old: index for index, old in enumerate(indexes)}
        renumbered = [
            Operation(op, tuple([i if i is None else new[i] for i in reads]), tuple([new[i] for i in writes]))
            for op, reads, writes in operations
        ]
        operands = tuple(self.operands[index] for index in indexes)
        arguments = tuple(new[index] for index in inputs), tuple(new[index] for index in outputs)
        return Graph(operands, tuple(renumbered), *arguments, self.relaxed), indexes


class GraphBuilder:
    """Collects operands and operations, without checking them."""

    def __init__(self, operands: Sequence[Operand] = ()) -> None:
        self.operands = list(operands)
        self.operations: list[Operation] = []

    def add(self, operand: Operand) -> int:
        self.operands.append(operand)
        return len(self.operands) - 1

    def emit(self, op: Op, inputs: Sequence[int | None], outputs: Sequence[int]) -> None:
        self.operations.append(Operation(op, tuple(inputs), tuple(outputs)))

    def apply(self, op: Op, inputs: Sequence[int | None], output: Operand) -> int:
        """Adds an operation together with its one output."""
        index = self.add(output)
        self.emit(op, inputs, [index])
        return index

    def build(self, inputs: Sequence[int], outputs: Sequence[int], relaxed: bool = False) -> Graph:
        return Graph(tuple(self.operands), tuple(self.operations), tuple(inputs), tuple(outputs), relaxed)
