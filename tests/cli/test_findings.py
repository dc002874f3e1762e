"""How `nnapy run` prints, saves and draws objects, masks and windows of sound."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from support.tflite import tasks
from support.tflite.writer import write

PHOTO = Image.new("RGB", (400, 200), (153, 51, 0))
DETECT = ("run", "objects.tflite")


@pytest.fixture(autouse=True)
def files(workplace):
    Path("objects.tflite").write_bytes(tasks.detector())
    Path("mask.tflite").write_bytes(tasks.segmenter("ARG_MAX"))
    Path("raw.tflite").write_bytes(tasks.segmenter("TANH"))
    Path("names.txt").write_text("<b>猫é</b>\nb\nc\n")
    PHOTO.save("photo.png")


def test_objects(nnapy):
    arguments = *DETECT, "photo.png", "--labels", "names.txt"
    assert nnapy(*arguments).out == "   0.6000  <b>猫é</b> (0)  box [50, 50, 200, 150]\n"
    assert nnapy(*arguments, "--json").json["objects"] == [
        {"index": 0, "label": "<b>猫é</b>", "score": pytest.approx(0.6), "box": [50, 50, 200, 150]}
    ]
    assert "no object" in nnapy(*arguments, "--threshold", 0.7).out
    assert nnapy(*arguments, "--threshold", 0.7, "--json").json["objects"] == []


def test_shares(nnapy):
    assert nnapy("run", "mask.tflite", "photo.png").out == "  100.00%  class 0\n"
    record = nnapy("run", "mask.tflite", "photo.png", "--json").json
    assert record["shares"] == [{"index": 0, "label": None, "share": 1}]


def test_other_outputs_are_printed_raw(nnapy):
    assert "float32[1, 8, 8, 3]  0.197" in nnapy("run", "raw.tflite", "photo.png").out
    assert list(nnapy("run", "raw.tflite", "photo.png", "--json").json) == ["input", "outputs"]


@pytest.mark.parametrize("suffix", ["png", "JPG", "webp", "tiff", "bmp"])
def test_one_picture(nnapy, suffix):
    assert nnapy(*DETECT, "photo.png", "--draw", f"found.{suffix}").status == 0
    with Image.open(f"found.{suffix}") as picture:
        assert picture.size == PHOTO.size


def test_a_folder_of_pictures_is_laid_out_like_the_inputs(nnapy):
    Path("in/more").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "more/a.jpg", "b.gif", "b.gif.png"):
        PHOTO.save(f"in/{name}")
    PHOTO.save("in/c.gif", save_all=True, append_images=[PHOTO.point(lambda level: 0)])
    Path("in/bad.png").touch()
    assert "in/bad.png" in nnapy(*DETECT, "in", "--draw", "out").complaint
    names = {"a.jpg", "a.png", "more/a.jpg", "b.gif.png", "b.gif.png.png", "c.gif#1.png", "c.gif#2.png"}
    assert {str(path.relative_to("out")) for path in Path("out").rglob("*.*")} == names
    with Image.open("out/c.gif#1.png") as found, Image.open("out/c.gif#2.png") as nothing:
        assert (len(found.getcolors()) > 1, len(nothing.getcolors())) == (True, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("objects.tflite photo.png --draw photo.png", "would overwrite"),
        ("objects.tflite photo.png --draw .", "would overwrite"),
        ("objects.tflite photo.png --draw link.png", "would overwrite"),
        ("objects.tflite photo.png --draw out.pdf", ".png"),
        ("objects.tflite photo.png --draw absent/out.png", "no folder absent"),
        ("objects.tflite photo.png digit.png --draw out.png", "a folder"),
        ("objects.tflite moving.gif --draw out.png", "a folder"),
        ("objects.tflite array.npy --draw out.png", "needs images"),
        ("raw.tflite photo.png --draw out.png", "--labels"),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_nothing_is_written(nnapy, arguments, cause):
    Path("link.png").symlink_to("photo.png")
    np.save("array.npy", np.zeros((8, 8, 3), "u1"))
    PHOTO.save("moving.gif", save_all=True, append_images=[PHOTO.point(lambda level: 0)])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in nnapy("run", *arguments.split()).complaint
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_windows_of_sound(nnapy):
    Path("echo.tflite").write_bytes(write(tasks.echo([8000])))
    soundfile.write("a.flac", np.zeros(30000), 48000)
    arguments = "run", "echo.tflite", "a.flac", "--hop", 0.25
    outcome = nnapy(*arguments)
    assert outcome.out.splitlines()[::2] == ["a.flac#1  0.000 to 0.500 s", "a.flac#2  0.250 to 0.625 s"]
    assert "16000 Hz (the model does not say" in outcome.err
    lines = map(json.loads, nnapy(*arguments, "--json").out.splitlines())
    assert [line["seconds"] for line in lines] == [[0, 0.5], [0.25, 0.625]]
    assert "only one array" in nnapy(*arguments, "-o", "out.npy").complaint
    assert nnapy(*arguments, "-o", "out.npz").status == 0
    with np.load("out.npz") as archive:
        assert list(archive) == ["a.flac#1/echo", "a.flac#2/echo"]
