"""The page of `nnapy inspect --html`: one file, with no script and nothing to fetch."""

import heapq
import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from nnapy.cli.inspect.report import Report
from nnapy.cli.inspect.tables import operation_table, summary_lines, tensor_table
from nnapy.cli.layers import short_name
from nnapy.cli.terminal import byte_size, duration, percent, printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_ROW, _LANE = 24, 14
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is already HTML. Any other is escaped on its way into an element."""


def _tag(name: str, *children: object, **attributes: object) -> Markup:
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(v)}"' for key, v in attributes.items())
    return Markup(f"<{name}{pairs}>{''.join(map(_escaped, children))}</{name}>")


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value)))


def render_page(report: Report) -> str:
    name, operations, kernels = Path(report["model"]).name, report["operations"], report["kernels"]
    counts = Counter(operation["device"] for operation in operations)
    devices = dict.fromkeys([*counts, *(kernel["device"] for kernel in kernels)])
    colours = {device: _COLOURS[number % len(_COLOURS)] for number, device in enumerate(devices)}
    legend = [_key(colours[device], f"{device} ({count})") for device, count in counts.items()]
    header, rows = operation_table(operations)
    body = _tag(
        "body",
        _tag("h1", name, _tag("small", byte_size(report["bytes"]))),
        _table(*tensor_table(report)),
        *(_tag("p", line) for line in summary_lines(report)),
        _tag("h2", "Time per layer"),
        *_chart(report["layers"], kernels, colours),
        _tag("h2", "Graph"),
        _tag("p", *legend),
        _tag("div", _graph(operations, rows, colours), _table(header, rows), class_="graph"),
    )
    style = Markup(files("nnapy.cli.inspect").joinpath("page.css").read_text())
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f"{_tag('title', name)}{_tag('style', style)}</head>{body}</html>\n"
    )


def _key(colour: str, text: str) -> Markup:
    return _tag("span", _tag("i", style=f"background:{colour}"), text, class_="key")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    lines = (_tag("tr", *(_tag("td", cell, title=cell) for cell in row)) for row in rows)
    return _tag("table", _tag("tr", *(_tag("th", title.lstrip("<")) for title in header)), *lines)


def _chart(layers: Sequence[Report], kernels: Sequence[Report], colours: Mapping[str, str]) -> list[Markup]:
    """A bar for each layer, with its limit drawn inside it and its kernels in its tip."""
    total = sum(layer["seconds"] for layer in layers)
    longest = max((max(layer["seconds"], layer["limit_seconds"] or 0) for layer in layers), default=0) or 1
    rows = []
    for layer in layers:
        seconds, limit = layer["seconds"], layer["limit_seconds"]
        parts = (f"{n}: {kernels[n]['name']}, {duration(kernels[n]['seconds'])}" for n in layer["kernels"])
        bars = _tag(
            "div",
            _tag("b", style=f"width:{seconds / longest:.2%};background:{colours[layer['device']]}"),
            _tag("u", style=f"width:{(limit or 0) / longest:.2%}"),
            class_="bars",
        )
        name = "".join(f"{number}: " for number in layer["operations"][:1]) + layer["name"]
        tensor = _tag("td", _tag("bdi", short_name(layer["output"])), title=layer["output"], class_="tensor")
        figures = duration(seconds), duration(limit), percent(layer["share_of_peak"])
        cells = [_tag("td", figure or "", class_="figure") for figure in figures]
        rows.append(_tag("tr", _tag("td", name), tensor, *cells, _tag("td", bars), title="; ".join(parts)))
    header = _tag(
        "tr",
        *(_tag("th", title) for title in ("Layer", "Tensor")),
        *(_tag("th", t, class_="figure") for t in ("Time", "Limit", "Of peak", "")),
    )
    limit_key = _key("var(--limit)", "limit: a layer's multiply-adds at this machine's measured peak")
    return [
        _tag("p", _tag("span", f"{duration(total)} in all", class_="key"), limit_key),
        _tag("table", header, *rows, class_="chart"),
    ]


def _graph(operations: Sequence[Report], rows: Sequence[Sequence[str]], colours: Mapping[str, str]) -> Markup:
    """A node beside each row of the table. An edge runs down its writer's lane, and bends to its reader."""
    lanes = _lanes(operations)
    row_of = {row[0]: position for position, row in enumerate(rows)}
    points = [(_LANE * (lane + 1), _ROW * (row_of[str(number)] + 1.5)) for number, lane in enumerate(lanes)]
    edges, nodes = [], []
    for operation, (x, y) in zip(operations, points, strict=True):
        for writer in operation["after"]:
            (from_x, from_y), bend = points[writer], y - _ROW / 2
            edges.append(_tag("path", d=f"M{from_x} {from_y}V{y - _ROW}C{from_x} {bend} {x} {bend} {x} {y}"))
        tip = _tag("title", f"{operation['name']} on {operation['device']}: {operation['reason']}")
        nodes.append(_tag("circle", tip, cx=x, cy=y, r=5.5, fill=colours[operation["device"]]))
    return _tag(
        "svg", *edges, *nodes, width=_LANE * (max(lanes, default=0) + 2), height=_ROW * (len(rows) + 1)
    )


def _lanes(operations: Sequence[Report]) -> list[int]:
    """An operation takes the leftmost free lane, and holds it until its last reader."""
    last_reader = {writer: row for row, each in enumerate(operations) for writer in each["after"]}
    lanes: list[int] = []
    free: list[int] = []
    opened = 0
    for row, operation in enumerate(operations):
        for writer in operation["after"]:
            if last_reader[writer] == row:
                heapq.heappush(free, lanes[writer])
        if not free:
            free.append(opened)
            opened += 1
        lanes.append(heapq.heappop(free) if row in last_reader else free[0])
    return lanes
