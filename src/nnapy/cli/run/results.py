"""Where the results of `nnapy run` go: the terminal, JSON Lines, .npz or .npy."""

import json
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnapy.cli.overwriting import check_not_source
from nnapy.cli.run.labels import Guess
from nnapy.cli.terminal import printable, say
from nnapy.graph import Array, BadData

_SHOWN_VALUES = 8


class SampleResult(NamedTuple):
    input: str
    outputs: dict[str, Array]
    # The best classes of each item in the batch, if the model is a classifier.
    best: list[list[Guess]]
    error: str | None = None


Writer = Callable[[SampleResult], None]


def show(result: SampleResult, many: bool) -> None:
    if result.error:
        return
    if many:
        say(result.input)
    indent = "  " * many
    for item, guesses in enumerate(result.best):
        if len(result.best) > 1:
            say(f"{indent}item {item}")
        for guess in guesses:
            label = f"class {guess.number}" if guess.label is None else f"{guess.label} ({guess.number})"
            say(f"{indent}{guess.score:9.4f}  {label}")
    if not result.best:
        for name, value in result.outputs.items():
            say(f"{indent}{name}: {value.dtype}{list(value.shape)}  {_first_values(value)}")


def _first_values(value: Array) -> str:
    first = value.flat[:_SHOWN_VALUES].tolist()
    words = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in first]
    return " ".join(words) + " ..." * (value.size > _SHOWN_VALUES)


def json_line(result: SampleResult) -> str:
    if result.error:
        return json.dumps({"input": result.input, "error": result.error})
    record: dict[str, Any] = {"input": result.input}
    if result.best:
        top = [
            [
                {"index": k, "label": label, "score": score if math.isfinite(score) else None}
                for k, label, score in row
            ]
            for row in result.best
        ]
        record["top"] = top[0] if len(top) == 1 else top
    record["outputs"] = {name: _json_values(value) for name, value in result.outputs.items()}
    return json.dumps(record)


def _json_values(value: Array) -> Any:
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    return (value if value.dtype.kind in "biuf" else np.vectorize(_text, [object])(value)).tolist()


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def check_destination(path: Path, sources: Iterable[Path], many: bool, output_count: int) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BadData(f"--output must end in {', '.join(_WRITERS)}: {path} does not")
    if path.suffix.lower() == ".npy" and (many or output_count != 1):
        raise BadData(f"{path} can hold only one array: use .npz or .jsonl for several inputs or outputs")
    check_not_source(path, sources)


def open_writer(path: Path, many: bool) -> AbstractContextManager[Writer]:
    return _WRITERS[path.suffix.lower()](path, many)


@contextmanager
def _json_lines(path: Path, many: bool) -> Iterator[Writer]:
    with path.open("w", encoding="utf-8") as file:
        yield lambda result: print(json_line(result), file=file, flush=True)


@contextmanager
def _npz(path: Path, many: bool) -> Iterator[Writer]:
    """Unlike `numpy.savez`, holds only one result in memory."""
    with zipfile.ZipFile(path, "w") as archive:

        def write(result: SampleResult) -> None:
            for name, value in result.outputs.items():
                key = printable(f"{result.input}/{name}" if many else name)
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)

        yield write


@contextmanager
def _npy(path: Path, many: bool) -> Iterator[Writer]:
    with path.open("wb") as file:
        yield lambda result: np.save(file, next(iter(result.outputs.values())), allow_pickle=False)


_WRITERS = {".jsonl": _json_lines, ".npz": _npz, ".npy": _npy}
