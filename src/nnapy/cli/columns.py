"""Tables that fit the terminal. Those for a pipe or a file have one whole line for each row."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from nnapy.cli.terminal import printable, say

_GAP = "  "
# One very long name must not pad every other line.
_MOST_PADDING = 60
# Text is not wrapped or cut to less than this.
_LEAST_TEXT = 16


class Column(NamedTuple):
    # The heading comes first.
    cells: list[str]
    mark: str
    width: int
    least: int


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" marks figures, which align right and stay whole.

    One that starts with "<" marks a name that gives way first, from its start. Other text is wrapped.
    """
    texts = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    room = shutil.get_terminal_size((0, 0)).columns
    every = (_column(title, [row[place] for row in texts], room) for place, title in enumerate(header))
    columns = [column for column in every if column.width]
    if not room:
        say(
            *_lines(
                [each._replace(width=min(each.width, _MOST_PADDING)) for each in columns], may_break=False
            )
        )
        return
    for number, part in enumerate(_parts(_without_excess(columns, room), room)):
        say(*[""] * bool(number), *_lines(_narrowed(part, room), may_break=True))


def _column(title: str, texts: list[str], room: int) -> Column:
    cells = [title.lstrip("<>"), *texts]
    mark, width = title.removesuffix(cells[0]), max(map(cell_len, cells))
    # A word is broken only if it would take much of the line.
    word = 0 if mark else min(max(map(cell_len, " ".join(cells).split(" "))), room * 2 // 5)
    return Column(cells, mark, width, width if mark == ">" else min(width, max(word, _LEAST_TEXT)))


def _total(widths: Iterable[int]) -> int:
    return sum(width + len(_GAP) for width in widths) - len(_GAP)


def _without_excess(columns: list[Column], room: int) -> list[Column]:
    """Names get the room that the rest leave, and go if that is too little."""
    needed = _total(each.least if each.mark == "<" else each.width for each in columns)
    if needed > room:
        return [each for each in columns if each.mark != "<"]
    return [
        each._replace(width=min(each.width, each.least + room - needed)) if each.mark == "<" else each
        for each in columns
    ]


def _parts(columns: list[Column], room: int) -> list[list[Column]]:
    """Columns that cannot fit side by side go to further tables, which repeat the first."""
    parts = [columns[:2]]
    for column in columns[2:]:
        if _total(each.least for each in [*parts[-1], column]) > room:
            parts.append(columns[:1])
        parts[-1].append(column)
    return parts


def _narrowed(columns: list[Column], room: int) -> list[Column]:
    """The widest text gives way."""
    for most in range(room, _LEAST_TEXT - 1, -1):
        columns = [each._replace(width=max(min(each.width, most), each.least)) for each in columns]
        if _total(each.width for each in columns) <= room:
            break
    return columns


def _lines(columns: list[Column], may_break: bool) -> Iterator[str]:
    for row in zip(*(column.cells for column in columns), strict=True):
        broken = [_broken(*pair) if may_break else [pair[0]] for pair in zip(row, columns, strict=True)]
        for pieces in zip_longest(*broken, fillvalue=""):
            yield _GAP.join(map(_aligned, pieces, columns)).rstrip()


def _aligned(text: str, column: Column) -> str:
    padding = " " * (column.width - cell_len(text))
    return padding + text if column.mark == ">" else text + padding


def _broken(text: str, column: Column) -> list[str]:
    if cell_len(text) <= column.width:
        return [text]
    if column.mark == "<":
        return ["..." + chop_cells(text[::-1], column.width - 3)[0][::-1]]
    lines = [""]
    for piece in (piece for word in text.split() for piece in chop_cells(word, column.width)):
        if lines[-1] and cell_len(f"{lines[-1]} {piece}") > column.width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {piece}".lstrip()
    return lines
