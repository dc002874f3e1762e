"""`nnapy inspect`, with its page in a real browser; and `nnapy devices` and `nnapy cache`."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from support.tflite.writer import Net, write

from nnapy.tflite import register_custom_op
from nnapy.tflite.convert import operators

HOSTILE = [
    "</script><b>x",
    'a"; ret void',
    '"><img src=x onerror="document.title=1">',
    "[red]\x1b[2J\u202e\n",
]


@pytest.fixture
def hostile():
    net = Net()
    x = net.input([2, 3], name=HOSTILE[0])
    left = net.op("RELU", [x], net.tensor([2, 3], name=HOSTILE[1]))
    right = net.op("TANH", [left], net.tensor([2, 3], name=HOSTILE[2]))
    net.outputs = [net.op("ADD", [left, right], net.tensor([2, 3], name=HOSTILE[3]))]
    signatures = {HOSTILE[0]: (0, {HOSTILE[1]: x}, {HOSTILE[3]: net.outputs[0]})}
    Path("<i>.tflite").write_bytes(write(net, signatures=signatures))
    return "<i>.tflite"


class Page(HTMLParser):
    """The document as Chromium has built it."""

    def __init__(self, path):
        super().__init__()
        chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--user-data-dir=profile"]
        self.tags, self.text = [], ""
        command = [chromium, *flags, "--dump-dom", Path(path).resolve().as_uri()]
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_report(nnapy):
    report = nnapy("inspect", "digits.tflite", "--json").json
    (image,) = report["inputs"]
    assert (image["type"], image["shape"], image["quantization"]["zero_points"]) == (
        "int8",
        [1, 8, 8, 1],
        [-128],
    )
    assert report["operators"]["CONV_2D"] == 2
    assert report["signatures"][0]["inputs"] == ["image"]
    assert {operation["device"] for operation in report["operations"]} == {"nnapy-cpu"}
    assert report["operations"][0]["kernels"]
    assert re.search(r"0 +CONV_2D +int8\[1,8,8,16\] +nnapy-cpu +\d+: ", nnapy("inspect", "digits.tflite").out)


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("steps", r"out0\[1×10\]: int8 = quantize"),
        ("schedule", r"stage 0, task 0:\n    k\d+: job 0, rows 0:"),
        ("llvm", r"define hidden void @k0\(ptr %block"),
        ("asm", r"\nk0:\n(.*\n)+ +ret"),
    ],
)
def test_each_form_of_the_compiled_model_is_printed(nnapy, form, pattern):
    assert re.search(pattern, nnapy("inspect", "digits.tflite", "--dump", form).out)


def test_a_device_without_the_form_is_named(nnapy, monkeypatch):
    monkeypatch.setitem(operators.REGISTERED, "Atan", None)  # so that it is forgotten afterwards
    register_custom_op("Atan", np.arctan, lambda shape: [shape])
    net = Net()
    first = net.op("TANH", [net.input([2])], net.tensor([2]))
    net.outputs = [net.op("Atan", [first], net.tensor([2]), custom=b"")]
    Path("two.tflite").write_bytes(write(net))
    text = nnapy("inspect", "two.tflite", "--dump", "steps").out
    assert text.startswith("# partition 0 on nnapy-cpu\n")
    assert text.endswith("# partition 1 on nnapi-reference, which has no steps\n")
    assert "can dump 'ptx'" in nnapy("inspect", "digits.tflite", "--dump", "ptx").complaint


def test_a_refusal_is_explained_and_the_page_colours_by_device(nnapy_with_drivers):
    outcome = nnapy_with_drivers("inspect", "digits.tflite", "--device", "wrong", "--html", "page.html")
    assert re.search(r"SOFTMAX .* wrong: no <exp> unit", outcome.out)
    page = Page("page.html")
    *on_the_device, softmax = [circle["fill"] for circle in page.all("circle")]
    assert softmax not in on_the_device
    assert "wrong: no <exp> unit" in page.text


def test_a_model_that_cannot_run_is_still_described(nnapy, shared):
    outcome = nnapy("inspect", shared / "models/split_concat_edgetpu.tflite")
    assert "1 edgetpu-custom-op" in outcome.out
    assert "Edge TPU" in outcome.complaint


def test_a_signature_and_shapes_can_be_chosen(nnapy, shared):
    model = shared / "models/multi_signatures.tflite"
    report = nnapy("inspect", model, "--signature", "sub", "--shape", 7, "--json").json
    assert report["operations"][0]["outputs"][0]["shape"] == [7]


def test_hostile_names_stay_text_in_the_terminal(nnapy, hostile):
    for command in (["inspect"], ["compare", "--device", "nnapi-reference"]):
        shown = nnapy(*command, hostile).out
        assert shown.replace("\n", "").isprintable()
        assert all(name in shown for name in [*HOSTILE[1:3], r"[red]\x1b[2J\u202e\n"])
    assert nnapy("inspect", hostile, "--json").json["outputs"][0]["name"] == HOSTILE[3]


def test_hostile_names_stay_text_in_the_page(nnapy, hostile):
    assert nnapy("inspect", hostile, "--html", "page.html").status == 0
    page = Page("page.html")
    assert all(name in page.text for name in [hostile, *HOSTILE[:3]])
    assert not page.all("script") + page.all("img")
    assert all("style" in attributes for attributes in page.all("b") + page.all("i"))
    assert not any(attributes.keys() & {"src", "href", "onerror"} for _, attributes in page.tags)
    assert (len(page.all("circle")), len(page.all("path"))) == (3, 3)


def test_the_page_does_not_overwrite_the_model(nnapy):
    assert "would overwrite" in nnapy("inspect", "digits.tflite", "--html", "digits.tflite").complaint


def test_devices_shows_a_driver_that_fails_to_load(nnapy_with_drivers):
    shown = nnapy_with_drivers("devices").out
    assert all(
        re.search(f"^{name} ", shown, re.MULTILINE) for name in ("nnapy-cpu", "nnapi-reference", "wrong")
    )
    assert re.search("missing is unavailable: .*Missing", shown)


@pytest.mark.falls_back
def test_cache_shows_and_clears(nnapy, tmp_path, monkeypatch):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "cache"))
    nnapy("run", "digits.tflite", "digit.png")
    assert nnapy("cache", "--json").json["entries"] > 0
    assert "Entries: 0" in nnapy("cache", "clear").out
    (tmp_path / "cache").chmod(0o777)
    assert "other users can write" in nnapy("cache").out
    assert nnapy("run", "digits.tflite", "digit.png", "--json").json["top"][0]["index"] == 7


def test_the_operations_of_subgraphs_are_shown(nnapy_with_drivers):
    main, branches = Net(), [Net("then"), Net("else")]
    for branch, name in zip(branches, ("ABS", "NEG"), strict=True):
        branch.outputs = [branch.op(name, [branch.input([2])], branch.tensor([2]))]
    inputs = main.input([1], "bool"), main.input([2])
    chosen = main.op("IF", inputs, main.tensor([2]), then_subgraph_index=1, else_subgraph_index=2)
    main.outputs = [main.op("TANH", [chosen], main.tensor([2]))]
    Path("if.tflite").write_bytes(write(main, *branches))
    outcome = nnapy_with_drivers("inspect", "if.tflite", "--device", "wrong", "--html", "page.html")
    assert outcome.status == 0
    assert re.search(r"^0\.1\.0 +NEG", outcome.out, re.MULTILINE)
