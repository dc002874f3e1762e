"""The base of the operation records. A subclass is a record, and an instance holds its attributes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from nnapy.graph.operand import Array, Operand, Shape

if TYPE_CHECKING:
    from nnapy.graph.graph import Graph

Inputs = Sequence[Operand | None]


# Behaves as a frozen dataclass. Real ones would add half a millisecond each to the import.
@dataclass_transform(frozen_default=True, kw_only_default=True)
class Op:
    """What an operation computes. Annotated class variables of a subclass are its attributes."""

    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()
    # False where the result depends on more than the inputs, so that it is never folded.
    pure: ClassVar[bool] = True
    # False where only the inputs' shapes matter, so that it folds as soon as they are known.
    reads_values: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        own = (field for field, kind in cls.__annotations__.items() if "ClassVar" not in str(kind))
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
