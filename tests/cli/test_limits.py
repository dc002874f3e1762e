"""The limits are as documented, and the command names each one. Calls are bounded in test_refusals.py."""

from pathlib import Path

import pytest
from support.tflite.writer import Net, write

from nnapy.graph import limits

LIMITS = {name: limit for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)}


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
def test_each_limit_is_documented(limit):
    page = Path(__file__).parents[2] / "docs" / "limits.md"
    assert f"| {limit.name} | {limit.most:,} |" in page.read_text()


@pytest.mark.parametrize("name", ["FILE_BYTES", "OPERATIONS"])
def test_too_large_a_model_is_refused_by_name(nnapy, monkeypatch, name):
    monkeypatch.setattr(limits, name, LIMITS[name]._replace(most=2))
    assert f"limit on {LIMITS[name].name}" in nnapy("run", "digits.tflite", "digit.png").complaint


@pytest.mark.parametrize(("shape", "name"), [([1] * 17, "rank"), ([1 << 20] * 2, "tensor bytes")])
def test_too_large_a_tensor_is_refused_by_name(nnapy, shape, name):
    net = Net()
    net.outputs = [net.op("ABS", [net.input(shape)], net.tensor(shape))]
    Path("large.tflite").write_bytes(write(net))
    assert f"limit on {name}" in nnapy("inspect", "large.tflite").complaint
