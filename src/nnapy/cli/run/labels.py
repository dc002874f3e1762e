"""Class names from a label file, and the best classes of a model's output."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Operand

_INDEXED = re.compile(r"(\d{1,9})(\s*[:,;=]\s*|[.)]?\s+(?:[-–]\s+)?)(.+)")


class Guess(NamedTuple):
    number: int
    label: str | None
    score: float


class Classifier(NamedTuple):
    """Reads the last axis of one output as a score for each class."""

    output: str
    operand: Operand
    labels: Mapping[int, str]

    def best(self, outputs: Mapping[str, Array], count: int) -> list[list[Guess]]:
        """For each item of the batch, its `count` best classes."""
        scores = self.operand.holding(outputs[self.output]).real().astype(np.float64)
        return [
            [
                Guess(k, self.labels.get(k), float(row[k]))
                for k in np.argsort(-row, stable=True)[:count].tolist()
            ]
            for row in scores.reshape(-1, scores.shape[-1])
        ]


def find_classifier(
    outputs: Mapping[str, Operand], label_file: Path | None, own_labels: list[str] | None
) -> Classifier | None:
    """The output that holds class scores, named from the label file or else from the model's own labels."""
    vectors = {name: operand for name, operand in outputs.items() if _class_count(operand)}
    if label_file is not None:
        lines = _read_lines(label_file)
        for name, operand in vectors.items():
            if labels := match_labels(lines, _class_count(operand)):
                return Classifier(name, operand, labels)
        if not vectors:
            found = ", ".join(map(str, outputs.values()))
            raise BadData(
                f"--labels needs an output that is a list of class scores, but the model gives {found}"
            )
        counts = " or ".join(str(_class_count(operand)) for operand in vectors.values())
        raise BadData(
            f"{label_file} has {sum(map(bool, lines))} labels, which do not fit the model's {counts} classes:"
            " give one line for each class, or start every line with its class number"
        )
    for name, operand in vectors.items():
        if own_labels and len(own_labels) == _class_count(operand):
            return Classifier(name, operand, dict(enumerate(own_labels)))
        if len(outputs) == 1:
            return Classifier(name, operand, {})
    return None


def _class_count(operand: Operand) -> int:
    is_numeric = operand.dtype.kind in "fiu"
    is_vector = operand.is_static and operand.rank > 0 and operand.size == operand.dims[-1]
    return operand.size if is_numeric and is_vector else 0


def _read_lines(path: Path) -> list[str]:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadData(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None
    return [line.strip() for line in re.split(r"\r*\n|\r", text)]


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
    return None
