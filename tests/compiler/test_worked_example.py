"""The model that docs/architecture.md lowers step by step prints what the page says."""

import re
from pathlib import Path

from compiler.small import graph_of

from nnapy.compiler import lowering
from nnapy.drivers.cpu.codegen.printing import dump
from nnapy.drivers.cpu.processor import Processor

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def test_the_page_shows_real_output(monkeypatch):
    section = PAGE.read_text().partition("One model, step by step")[2].partition("\n## ")[0]
    code, *shown = re.findall(r"```\w+\n(.*?)\n```", section, re.DOTALL)
    exec(code, names := {})
    graph, processor = graph_of(names["model"], names["peaks"]), Processor("avx2", threads=2)
    optimised = [dump(graph, processor, form) for form in ("steps", "schedule")]
    monkeypatch.setattr(lowering, "_optimised", lambda steps, _: steps)
    assert shown == [dump(graph, processor, "steps"), *optimised]
