"""`nnapy run`, as a user meets it."""

import json
import os
import pty
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.tflite.writer import Net, write

DIGIT = ("run", "digits.tflite", "digit.png")


@pytest.fixture
def photos():
    Path("photos/more").mkdir(parents=True)
    names = [f"photos/{name}" for name in ("a.png", "b.PNG", "c é.png", "d.png", "more/a.png")]
    for name in names:
        shutil.copy("digit.png", name)
    Path("photos/._a.png").write_bytes(b"what macOS leaves behind")
    Path("photos/notes.txt").write_text("not a picture")
    return names


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_the_sample_is_a_seven(nnapy):
    outcome = nnapy(*DIGIT, "--labels", "digits.txt")
    assert outcome.status == 0
    assert outcome.out.splitlines()[0].endswith("seven (7)")
    assert "--mean 0 --std 255" in outcome.err
    assert "Running on nnapy-cpu" in outcome.err


def test_the_cat_is_egyptian(nnapy, shared):
    names = "mobilenet_v2_1.0_224_quant.tflite", "cat_720p.jpg", "imagenet_labels.txt"
    model, photo, labels = (shared / "models" / name for name in names)
    outcome = nnapy("run", model, photo, "--labels", labels)
    assert "Egyptian cat" in outcome.out.splitlines()[0]
    assert "Running on nnapy-cpu\n" in outcome.err


def test_labels_and_normalisation_come_from_the_metadata(nnapy, shared):
    models = shared / "models"
    assert (
        " cat (" in nnapy("run", models / "mobilenet_v1_0.25_128_quant.tflite", models / "cat_720p.jpg").out
    )
    assert "--mean 0 --std 255" in nnapy("run", models / "selfie_segmentation.tflite", "digit.png").err


def test_normalisation_can_be_set(nnapy):
    assert nnapy(*DIGIT, "--json", "--mean", 0, "--std", 255).json == nnapy(*DIGIT, "--json").json
    assert nnapy(*DIGIT, "--json", "--mean", 255, "--std", -255).json != nnapy(*DIGIT, "--json").json


def test_several_inputs_by_position_or_by_name(nnapy):
    net = Net()
    a, b = net.input([1, 2], name="a"), net.input([1, 2], name="b")
    net.outputs = [net.op(name, [a, b], net.tensor([1, 2], name=name)) for name in ("SUB", "DIV")]
    Path("two.tflite").write_bytes(write(net))
    np.save("a.npy", np.array([[6, 1]], ">f4"))
    np.save("b.npy", np.float32([2, 0]))
    np.savez("both.npz", b=np.float32([[2, 0]]), a=np.float32([[6, 1]]))
    for files in (["a.npy", "b.npy"], ["both.npz"]):
        outcome = nnapy("run", "two.tflite", *files, "--json", "--output", "out.npz")
        assert outcome.json["outputs"] == {"SUB": [[4, 1]], "DIV": [[3, None]]}
        with np.load("out.npz") as saved:
            assert saved["DIV"].tolist() == [[3, np.inf]]
    assert "SUB: float32[1, 2]  4 1" in nnapy("run", "two.tflite", "both.npz").out
    assert "2 inputs ('a', 'b')" in nnapy("run", "two.tflite", "a.npy").complaint


def test_state_does_not_pass_from_one_file_to_the_next(nnapy, shared):
    shutil.copy("digit.png", "again.png")
    nnapy("run", shared / "models/keras_lstm_mnist_ptq.tflite", "digit.png", "again.png", "-o", "out.jsonl")
    first, second = records("out.jsonl")
    assert first["outputs"] == second["outputs"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("digit.png digit.png", "digit.png"),
        ("absent.tflite digit.png", "absent.tflite"),
        ("digits.tflite absent.png", "absent.png: No such file"),
        ("digits.tflite digits.txt", "digits.txt: not a .npy or .npz file, or an image"),
        ("digits.tflite float.npy", "int8[1, 8, 8, 1], but the file holds float64[1, 8, 8, 1]"),
        ("digits.tflite wide.npy", "int8[1, 8, 8, 1], but the file holds int8[1, 8, 9, 1]"),
        ("digits.tflite pickled.npy", "pickled.npy: not a .npy file of numbers"),
        ("digits.tflite cut.npy", "cut.npy: not a .npy file"),
        ("digits.tflite empty", "empty holds no images"),
        ("digits.tflite digit.png --labels absent.txt", "absent.txt: No such file"),
        ("digits.tflite digit.png --labels two.txt", "two.txt has 2 labels, which do not fit the model's 10"),
        ("digits.tflite digit.png --hop 1", "sounds only"),
        ("digits.tflite digit.png --state h", "INPUT=OUTPUT"),
        ("digits.tflite digit.png --threshold nan", "--threshold"),
        ("digits.tflite absent.wav", "not samples of sound"),
        ("digits.tflite digit.png --std 0", "must not be 0"),
        ("digits.tflite digit.png --mean 1,2", "one per channel"),
        ("digits.tflite digit.png --mean grey", "'grey'"),
        ("digits.tflite digit.png --device npu", "npu"),
        ("digits.tflite digit.png --signature other", "other"),
        ("digits.tflite digit.png --output out.csv", ".jsonl"),
        ("digits.tflite digit.png --output absent/out.npz", "no folder absent"),
    ],
)
def test_bad_input_gets_one_message_that_names_it(nnapy, arguments, cause):
    np.save("float.npy", np.zeros((1, 8, 8, 1)))
    np.save("wide.npy", np.zeros((1, 8, 9, 1), np.int8))
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("wide.npy").read_bytes()[:-9])
    Path("empty").mkdir()
    Path("two.txt").write_text("a\nb")
    assert cause in nnapy("run", *arguments.split()).complaint


def test_an_unsupported_operator_is_named(nnapy, shared):
    assert (
        "edgetpu-custom-op"
        in nnapy("run", shared / "models/split_concat_edgetpu.tflite", "digit.png").complaint
    )


def test_a_bad_image_is_reported_and_the_rest_go_on(nnapy, photos):
    Path(photos[1]).write_bytes(Path("digit.png").read_bytes()[:100])
    assert (
        photos[1]
        in nnapy("run", "digits.tflite", "photos", "--labels", "digits.txt", "-o", "out.jsonl").complaint
    )
    lines = records("out.jsonl")
    assert [line["input"] for line in lines] == photos
    assert "truncated" in lines.pop(1)["error"]
    assert {line["top"][0]["label"] for line in lines} == {"seven"}

    assert nnapy("run", "digits.tflite", "photos", "-o", "out.npz").status == 1
    with np.load("out.npz") as saved:
        assert [key.rpartition("/")[0] for key in saved] == [line["input"] for line in lines]
        assert {value.argmax() for value in saved.values()} == {7}


def test_no_input_is_overwritten(nnapy):
    np.save("in.npy", np.zeros((1, 8, 8, 1), np.int8))
    os.link("in.npy", "alias.npz")
    Path("model.jsonl").symlink_to("digits.tflite")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for output in ("in.npy", "alias.npz", "model.jsonl"):
        assert "would overwrite" in nnapy("run", "digits.tflite", "in.npy", "-o", output).complaint
    assert nnapy("run", "digits.tflite", "absent.png", "-o", "in.npy").status == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert nnapy("run", "digits.tflite", "in.npy", "-o", "out.npy").status == 0
    assert np.load("out.npy").shape == (1, 10)


def test_a_terminal_gets_a_progress_bar_and_hostile_labels_as_text(start, photos):
    Path("digits.txt").write_text("[blink]:cat:\x1b]0;title\x07[/x]\n" * 10)
    controller, terminal = pty.openpty()
    arguments = "run", "digits.tflite", "photos", "--labels", "digits.txt", "--device", "nnapi-reference"
    child = start(*arguments, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(controller, "rb", buffering=0) as screen, suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    assert child.wait() == 0
    assert b"5/5" in shown
    assert shown.count(rb"[blink]:cat:\x1b]0;title\x07[/x]") == 25


def interrupt_when_stuck(child, number=signal.SIGINT):
    while not Path("stuck").exists():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.02)
    child.send_signal(number)
    _, complaints = child.communicate(timeout=300)
    assert child.returncode == -number
    assert "Traceback" not in complaints


@pytest.mark.parametrize(("output", "number"), [("out.npz", signal.SIGINT), ("out.jsonl", signal.SIGTERM)])
def test_an_interrupted_run_keeps_what_it_finished(start, photos, output, number):
    interrupt_when_stuck(start("run", "digits.tflite", "photos", "--device", "stuck", "-o", output), number)
    assert len(records(output) if output.endswith("jsonl") else dict(np.load(output))) == 3


@pytest.mark.parametrize("command", ["bench", "compare", "inspect --html page.html"])
def test_ctrl_c_ends_a_command_that_is_in_native_code(start, command):
    interrupt_when_stuck(start(*command.split(), "digits.tflite", "--device", "stuck"))
