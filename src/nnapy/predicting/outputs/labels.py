"""Class names, from a label file or from the model."""

import csv
import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from nnapy.graph import BadData

GivenLabels: TypeAlias = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]

_INDEXED = re.compile(r"(\d{1,9})(\s*[:,;=]\s*|[.)]?\s+(?:[-–]\s+)?)(.+)")
_ROW = re.compile(r'"?\d{1,9}"?([,;\t])(?=.*[^,;\t])')
_BACKGROUND = {"???", "background", "bg", "none", "unlabeled", "unlabelled", "void"}


def is_background(label: str | None) -> bool:
    return label is None or label.lower().strip("_") in _BACKGROUND


class Labels:
    """The user's, or else the model's own. Only the number of classes tells how to read a file's lines."""

    def __init__(self, given: GivenLabels | None, own: Sequence[str] | None = None) -> None:
        self.are_given = given is not None
        self._source = "the list"
        # Those of a program or a model are never parsed.
        self._exact: dict[int, str] = {}
        self._lines: list[str] = []
        self._is_sparse = isinstance(given, Mapping)
        if isinstance(given, str | os.PathLike):
            self._source, self._lines = os.fspath(given), _read_lines(Path(given))
        elif isinstance(given, Mapping):
            self._exact = {number: str(label) for number, label in given.items()}
        else:
            self._exact = dict(enumerate(map(str, (own or ()) if given is None else given)))

    def naming(self, classes: int | None) -> dict[int, str] | None:
        """Each class's label, or None if these cannot be the labels of so many classes."""
        if not self._lines:
            fits = (
                max(self._exact, default=0) < (classes or 0)
                if self._is_sparse
                else len(self._exact) == classes
            )
            return self._exact if self._exact and (fits or classes is None) else None
        if classes is None:
            filled = [line for line in self._lines if line]
            return _numbered(filled) or {n: line for n, line in enumerate(self._lines) if line} or None
        return match_labels(self._lines, classes)

    def naming_objects(self, classes: int | None) -> dict[int, str] | None:
        """A detector leaves the background out of its classes, but label files often keep its place."""
        if (labels := self.naming(classes)) or classes is None:
            return labels
        labels = self.naming(classes + 1)
        if labels and is_background(labels.get(0)):
            return {number - 1: label for number, label in labels.items() if number}
        return None

    def misfit(self, *counts: int | None) -> BadData:
        count = len(self._exact) + sum(map(bool, self._lines))
        classes = " or ".join(str(each) for each in counts if each is not None)
        return BadData(
            f"{self._source} has {count} labels, which do not fit the model's {classes} classes:"
            " give one line for each class, or start every line with its class number"
        )


def _read_lines(path: Path) -> list[str]:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadData(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None
    lines = [line.strip() for line in re.split(r"\r*\n|\r", text)]
    return (_from_table(lines, path) if path.suffix.lower() in (".csv", ".tsv") else None) or lines


def _from_table(lines: list[str], path: Path) -> list[str] | None:
    """The numbered lines of a table whose rows start with a class number, without what stands above them."""
    starts = [match for match in map(_ROW.match, lines) if match]
    if 2 * len(starts) < sum(map(bool, lines)) and len(starts) < 3:
        return None
    numbered, columns, delimiter = list[str](), 0, starts[0][1] if starts else ","
    for at, line in enumerate(lines, 1):
        cells = next(csv.reader([line.rstrip(delimiter)], delimiter=delimiter))
        if _ROW.match(line):
            # Under a header of more columns, as AudioSet's is, the name comes last.
            numbered.append(f"{cells[0]}: {delimiter.join(cells[-1 if columns > 2 else 1 :])}")
        elif cells and numbered:
            raise BadData(
                f"{path}, line {at}: the other rows start with a class number, but {line!r} does not"
            )
        elif cells:
            columns = len(cells)
    return numbered


def _numbered(lines: list[str]) -> dict[int, str] | None:
    """The labels by number, if each line plainly starts with a number of its own."""
    matches = [match for match in map(_INDEXED.fullmatch, lines) if match]
    numbered = {int(match[1]): match[3] for match in matches}
    dashed = [match[3] for match in matches if match[2].strip() in ("-", "–")]
    # "7 - 8 years" is a range, where "7 30 km/h" and "7 - seven" are a number and a label.
    is_range = bool(dashed) and all(label[0].isdigit() for label in dashed)
    # "1 star" and "2 stars" count something, since numbered classes have names of their own.
    is_counted = len(numbered) > 1 and len({label.removesuffix("s") for label in numbered.values()}) == 1
    return numbered if len(numbered) == len(lines) and not is_range and not is_counted else None


def match_labels(lines: list[str], classes: int) -> dict[int, str] | None:
    """The label of each class number, or None if the lines cannot be those of so many classes."""
    filled = [line for line in lines if line]
    if numbered := _numbered(filled):
        if max(numbered) < classes:
            return numbered
        if sorted(numbered) == list(range(1, classes + 1)):
            return {number - 1: label for number, label in numbered.items()}
    # Any other leading numbers, as in "30 km/h", are part of the labels.
    if len(filled) == classes:
        return dict(enumerate(filled))
    # A blank line can hold the place of a class that has no name, but the final line break is not one.
    if len(lines) >= classes and lines[classes - 1] and not any(lines[classes:]):
        return {number: line for number, line in enumerate(lines) if line}
    # Published files may end in a remark, after a blank line.
    if len(list(takewhile(bool, lines))) == classes > len(filled) - classes:
        return dict(enumerate(filled[:classes]))
    return None
