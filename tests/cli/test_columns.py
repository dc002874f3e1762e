"""Tables fit the terminal, and lose nothing but the starts of tensors' names."""

from collections import Counter

import pytest
from rich.cells import cell_len

from nnapy.cli.columns import table

HEADER = [">#", "Operation", ">Time", ">Limit", ">Of peak", "", "Refused by", "<Tensor"]
REASON = "npu: " + "the window is too wide, 窓が広すぎる " * 4 + "x" * 70
ROWS = [
    [0, "DEPTHWISE_CONV_2D", "207 µs", None, "57%", "", REASON, "net/" * 30 + "終わり"],
    [1, "猫", "1.5 ms", "119 µs", "8%", "", "", "short"],
]


def shown(capsys, monkeypatch, width, rows=ROWS):
    monkeypatch.setenv("COLUMNS", str(width))
    table(HEADER, rows)
    return capsys.readouterr().out


@pytest.mark.parametrize("width", [24, 40, 57, 80, 120, 290, 400])
def test_no_line_is_too_long_and_no_text_is_lost(capsys, monkeypatch, width):
    text = shown(capsys, monkeypatch, width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(figure in text for figure in ("207 µs", "119 µs", "57%"))
    assert Counter(text) >= Counter(REASON.replace(" ", "") + ROWS[0][1])


def test_a_name_keeps_its_end(capsys, monkeypatch):
    rows = [[*row[:-2], "", row[-1]] for row in ROWS]
    header, first, second = shown(capsys, monkeypatch, 80, rows).splitlines()
    assert first.endswith("  ...net/net/net/終わり")
    assert cell_len(second.removesuffix("short")) == header.index("Tensor")


def test_a_pipe_gets_each_row_whole(capsys):
    table(HEADER, ROWS)
    _, first, _ = capsys.readouterr().out.splitlines()
    assert REASON in first
    assert ROWS[0][-1] in first
