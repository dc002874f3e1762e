"""`nnapy bench` gives every figure. Their values are not judged."""

import json
import re
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support.tflite.writer import Net, write

QUICK = ("bench", "--seconds", "0.01")


def test_figures_profile_and_trace(nnapy):
    options = ("--against", "litert", "--profile", "--trace", "trace.json", "--threads", 2, "--json")
    (report,) = nnapy(*QUICK, "digits.tflite", *options).json
    ours, peer = report["engines"]["nnapy"], report["engines"]["litert"]
    assert (report["devices"], report["threads"]) == (["nnapy-cpu"], 2)
    assert 0 < ours["median_seconds"] <= ours["p90_seconds"] <= ours["p99_seconds"]
    assert all(
        ours[key] > 0 for key in ("cold_load_seconds", "load_seconds", "first_run_seconds", "memory_bytes")
    )
    assert peer["speed_up"] == peer["median_seconds"] / ours["median_seconds"]
    assert any(kernel["share_of_peak"] for kernel in report["kernels"])

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event.get("cat") == "nnapy-cpu"]
    names = [kernel["name"] for kernel in report["kernels"]]
    assert [span["name"] for span in spans[: len(names)]] == names
    assert all(
        span["ph"] == "X" and span["ts"] + span["dur"] < later["ts"] for span, later in pairwise(spans)
    )


def test_a_bad_model_does_not_stop_the_others(nnapy):
    outcome = nnapy(*QUICK, "digit.png", "digits.tflite", "--profile")
    assert "digit.png" in outcome.complaint
    assert all(heading in outcome.out for heading in ("Cold load", "Median", "p99", "Memory", "Of peak"))


def test_a_peer_that_is_unknown_or_missing_is_named(nnapy, monkeypatch):
    assert "'onnx'" in nnapy(*QUICK, "digits.tflite", "--against", "litert,onnx").complaint
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert "pip install ai-edge-litert" in nnapy(*QUICK, "digits.tflite", "--against", "litert").complaint


def test_time_is_given_by_layer_and_every_kernel_is_in_one(nnapy):
    net = Net()
    image, weights = net.input([1, 8, 8, 4]), net.constant(np.ones((4, 3, 3, 4), "f4"))
    window = {"stride_w": 1, "stride_h": 1, "dilation_w_factor": 1, "dilation_h_factor": 1}
    first = net.op("CONV_2D", [image, weights, -1], net.tensor([1, 8, 8, 4]), **window)
    total = net.op("ADD", [first, image], net.tensor([1, 8, 8, 4], name="block/add;block/conv/bias"))
    net.outputs = [net.op("CONV_2D", [total, weights, -1], net.tensor([1, 8, 8, 4]), **window), total]
    Path("block.tflite").write_bytes(write(net))
    (report,) = nnapy(*QUICK, "block.tflite", "--profile", "--json").json
    layers, kernels = report["layers"], report["kernels"]
    assert [(layer["name"], layer["operations"]) for layer in layers] == [
        ("CONV_2D + ADD", [0, 1]),
        ("CONV_2D", [2]),
    ]
    assert len(kernels) > len(layers)
    assert sorted(number for layer in layers for number in layer["kernels"]) == list(range(len(kernels)))
    assert sum(layer["seconds"] for layer in layers) == pytest.approx(
        sum(each["seconds"] for each in kernels)
    )
    shown = nnapy(*QUICK, "block.tflite", "--profile", "--kernels").out
    assert re.search(r"(?s)\n +0 .* CONV_2D \+ ADD +block/add\n.* Kernel ", shown)
