"""Runs a model file of any format. This module lists the formats, and what a front end gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from nnapy.graph import Array, BadData, Graph, Quantization, Shape
from nnapy.lazy import imported

# Each format's suffix, where its magic bytes lie, those bytes, and its front end.
FORMATS = {".tflite": (4, b"TFL3", "nnapy.tflite.front_end:TfliteFrontEnd")}
# What people pass for a model by mistake, by the first bytes.
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a .task or .keras file: unpack or convert it",
    b"\x1f\x8b": "compressed with gzip: unpack it",
    b"\x89HDF": "an HDF5 file: convert it",
    b"<": "a web page or XML",
    b"{": "JSON",
}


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


class StateVariable(NamedTuple):
    """State that outlives a run. Procedures that name the same `key` share it."""

    key: str
    initial: Array
    # Its number, if users can read and write it as a tensor.
    tensor: int | None


class ProcedureGraph(NamedTuple):
    """A graph whose inputs have no shapes yet. The variables follow its inputs, and also its outputs."""

    graph: Graph
    variables: Sequence[StateVariable]
    inputs: Sequence[Declared]
    outputs: Sequence[Declared]


class EntryPoint(NamedTuple):
    """A way to call a procedure, with a name for each argument. The key is empty if the file gives none."""

    key: str
    procedure: int
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, Declared]


class DetectorOutputs(NamedTuple):
    """Which outputs, by position, hold the objects that a model found, and how it writes a box."""

    boxes: int
    classes: int
    scores: int
    # How many of the rows are filled.
    filled: int | None
    # A box is two corners; or a corner or its centre, and then its size. Each x comes before its y.
    form: Literal["corners", "corner", "centre"] = "corners"
    # Where each of those four numbers lies.
    order: tuple[int, ...] = (1, 0, 3, 2)
    # Whether they are in the input's pixels, and not fractions of its size.
    in_pixels: bool = False


class Metadata:
    """What a model says about using it. None is what it does not say."""

    def labels(self) -> list[str] | None:
        """The names of the classes that the model tells apart."""
        return None

    def normalization(self, input: int) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The mean and the deviation, one or one per channel: the input is (pixel - mean) / deviation."""
        return None

    def sound_format(self, input: int) -> tuple[int, int] | None:
        """The samples a second and the channels of an input that takes sound. Either is 0 if unknown."""
        return None

    def detector_outputs(self) -> DetectorOutputs | None:
        return None


class FrontEnd(ABC):
    """A model that has been read from bytes, of which its constants may be views. Raises BadData."""

    # At least one. The first is the default.
    entry_points: Sequence[EntryPoint]
    # The keys, in the file's order.
    signatures: tuple[str, ...] = ()
    description = ""

    @abstractmethod
    def procedure(self, number: int) -> ProcedureGraph:
        """Converts one, or names all of its operators that cannot run."""

    @abstractmethod
    def census(self) -> tuple[Iterable[str], Iterable[str]]:
        """The name of each operator and the type of each tensor, in the format's own words."""

    def metadata(self) -> Metadata:
        return Metadata()

    def entry_point(self, key: str | None) -> EntryPoint:
        if key is None:
            return self.entry_points[0]
        if key not in self.signatures:
            raise BadData(f"the model has no signature {key!r}, only {list(self.signatures)}")
        return next(entry for entry in self.entry_points if entry.key == key)


def format_of(content: bytes | memoryview, *allowed: str) -> str:
    """The suffix of the format that `content` begins like, among `allowed` or else all. Raises BadData."""
    start, suffixes = bytes(content[:32]), allowed or tuple(FORMATS)
    for suffix in suffixes:
        if start.startswith(FORMATS[suffix][1], FORMATS[suffix][0]):
            return suffix
    known = (f"is {name}" for magic, name in _OTHER_FORMATS.items() if start.startswith(magic))
    what = next(known, f"begins with {start[:8]!r}") if start else "is empty"
    raise BadData(f"this is not a {' or '.join(suffixes)} model: it {what}")


def front_end_for(content: memoryview) -> FrontEnd:
    front_end: FrontEnd = imported(FORMATS[format_of(content)][2])(content)
    return front_end
