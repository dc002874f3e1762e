"""Runs a model file of any format. This module is what a format's front end gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nnapy.graph import Array, BadData, Graph, Quantization, Shape


class Declared(NamedTuple):
    """An input or output, as the file declares it."""

    # The front end's own number for it, unique in its procedure.
    tensor: int
    name: str
    type: str
    # For an open axis, the length that it has until it is resized.
    shape: Shape
    # The shape with None for each open axis.
    pattern: tuple[int | None, ...]
    quantization: Quantization | None = None


class Variable(NamedTuple):
    """State that outlives a run. Procedures that name the same `key` share it."""

    key: str
    initial: Array
    # Its number, if users can read and write it as a tensor.
    tensor: int | None


class Procedure(NamedTuple):
    """A graph whose inputs have no shapes yet. The variables follow its inputs, and also its outputs."""

    graph: Graph
    variables: Sequence[Variable]
    inputs: Sequence[Declared]
    outputs: Sequence[Declared]


class EntryPoint(NamedTuple):
    """A way to call a procedure, with a name for each argument. The key is empty if the file gives none."""

    key: str
    procedure: int
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, Declared]


class FrontEnd(ABC):
    """A model that has been read from bytes, of which its constants may be views. Raises BadData."""

    # At least one. The first is the default.
    entry_points: Sequence[EntryPoint]
    # The keys, in the file's order.
    signatures: tuple[str, ...] = ()
    description = ""

    @abstractmethod
    def procedure(self, number: int) -> Procedure:
        """Converts one, or names all of its operators that cannot run."""

    @abstractmethod
    def census(self) -> tuple[Iterable[str], Iterable[str]]:
        """The name of each operator and the type of each tensor, in the format's own words."""

    def labels(self) -> list[str] | None:
        """The names of the classes that the model tells apart."""
        return None

    def normalization(self, input: int) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The mean and the deviation, one or one per channel: the input is (pixel - mean) / deviation."""
        return None

    def entry_point(self, key: str | None) -> EntryPoint:
        if key is None:
            return self.entry_points[0]
        if key not in self.signatures:
            raise BadData(f"the model has no signature {key!r}, only {list(self.signatures)}")
        return next(entry for entry in self.entry_points if entry.key == key)
