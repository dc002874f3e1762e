"""Output for people and for programs. Names, labels and paths are never taken as markup or escapes."""

import json
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from nnapy.graph import Error

# Controls, direction overrides, line breaks, and the stand-ins for a file name's undecodable bytes.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def say(*lines: str) -> None:
    _write(lines, sys.stdout)


def warn(text: str) -> None:
    _write([text], sys.stderr)


def _write(lines: Iterable[str], stream: TextIO) -> None:
    encoding, text = stream.encoding or "utf-8", "\n".join(map(printable, lines))
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float], None]]:
    """Gives the function to call with how many of `total` items are done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    # What is printed meanwhile passes through this console, to appear above the bar.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    # Lines meant for a pipe or a file must not be diverted to the bar's terminal.
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.update(task, completed=done)


def describe(error: Exception) -> str:
    """The cause of a failure, in one line."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = " ".join(str(error).split("\n")).strip()
    explains_itself = message and isinstance(error, Error | OSError | ValueError | RuntimeError)
    return message if explains_itself else f"{type(error).__name__}: {message}"


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds / size < 999.5:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"


def byte_size(count: int) -> str:
    return f"{count / 2**20:,.1f} MB" if abs(count) >= 2**20 else f"{count / 2**10:.0f} kB"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"
