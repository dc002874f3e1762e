"""Where the results of `nnapy run` go: the terminal, JSON Lines, .npz or .npy."""

import json
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nnapy.cli.overwriting import Sources
from nnapy.cli.terminal import describe, printable, say
from nnapy.graph import Array, BadData
from nnapy.predicting.outputs.findings import Detection, Findings, Guess, Share, name_of
from nnapy.predicting.prediction import Prediction

_SHOWN_VALUES = 8


Writer = Callable[[Prediction], None]


def cause(result: Prediction) -> str:
    return describe(result.error).removeprefix(f"{result.input}: ") if result.error else ""


def show(result: Prediction, many: bool) -> None:
    if result.error:
        return
    lines = []
    for item, findings in enumerate(result.items):
        lines += [f"item {item}"] * (len(result.items) > 1) + _lines(findings)
    if not result.items:
        lines = [
            f"{name}: {x.dtype}{list(x.shape)}  {_first_values(x)}" for name, x in result.outputs.items()
        ]
    if many:
        when = "  {:.3f} to {:.3f} s".format(*result.seconds) if result.seconds else ""
        lines = [result.input + when, *(f"  {line}" for line in lines)]
    say(*lines)


def _lines(findings: Findings) -> list[str]:
    def named(found: Guess | Detection | Share) -> str:
        return name_of(found) + f" ({found.number})" * (found.label is not None)

    if findings.objects == []:
        return ["no object scores above the threshold"]
    return [
        *(f"{guess.score:9.4f}  {named(guess)}" for guess in findings.top or ()),
        *(f"{found.score:9.4f}  {named(found)}  box {list(found.box)}" for found in findings.objects or ()),
        *(f"{share.share:9.2%}  {named(share)}" for share in findings.shares or ()),
    ]


def _first_values(value: Array) -> str:
    first = value.flat[:_SHOWN_VALUES].tolist()
    words = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in first]
    return " ".join(words) + " ..." * (value.size > _SHOWN_VALUES)


def json_line(result: Prediction) -> str:
    if result.error:
        return json.dumps({"input": result.input, "error": cause(result)})
    record: dict[str, Any] = {"input": result.input}
    if result.seconds:
        record["seconds"] = result.seconds
    for key in ("top", "objects", "shares"):
        lists = [getattr(findings, key) for findings in result.items]
        if lists and lists[0] is not None:
            rows = [list(map(_json_finding, found)) for found in lists]
            record[key] = rows[0] if len(rows) == 1 else rows
    record["outputs"] = {name: _json_values(value) for name, value in result.outputs.items()}
    return json.dumps(record)


def _json_finding(found: Guess | Detection | Share) -> dict[str, Any]:
    fields = found._asdict()
    if not math.isfinite(fields.get("score", 0)):
        fields["score"] = None
    return {"index": fields.pop("number"), **fields}


def _json_values(value: Array) -> Any:
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    return (value if value.dtype.kind in "biuf" else np.vectorize(_text, [object])(value)).tolist()


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def check_destination(path: Path, sources: Sources, many: bool, output_count: int) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BadData(f"--output must end in {', '.join(_WRITERS)}: {path} does not")
    if path.suffix.lower() == ".npy" and (many or output_count != 1):
        raise BadData(f"{path} can hold only one array: use .npz or .jsonl for several inputs or outputs")
    sources.check(path)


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

        def write(result: Prediction) -> None:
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
