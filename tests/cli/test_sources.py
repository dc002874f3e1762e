"""`nnapy run` passes over nothing in silence: links, frames and pipes are all run."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def outputs(outcome):
    assert outcome.status == 0, outcome.err
    return {record["input"]: record["outputs"] for record in map(json.loads, outcome.out.splitlines())}


def test_linked_folders_are_searched_once(nnapy):
    for folder in ("photos", "elsewhere"):
        Path(folder).mkdir()
        shutil.copy("digit.png", folder)
    for link, target in {
        "photos/linked": "../elsewhere",
        "photos/up": "..",
        "elsewhere/back": "../photos",
    }.items():
        Path(link).symlink_to(target)
    outcome = nnapy("run", "digits.tflite", "photos", "--json")
    assert list(outputs(outcome)) == ["photos/digit.png", "photos/linked/digit.png"]
    assert "photos/linked/back: passing over" in outcome.err


@pytest.mark.parametrize("suffix", ["gif", "tiff", "png", "webp"])
def test_each_frame_is_run(nnapy, suffix):
    frames = [
        Image.fromarray(pixels) for pixels in np.random.default_rng(0).integers(0, 256, (9, 8, 8), np.uint8)
    ]
    frames[0].save(f"all.{suffix}", save_all=True, append_images=frames[1:], lossless=True)
    Path("frames").mkdir()
    for number, frame in enumerate(frames):
        frame.save(f"frames/{number}.png")
    together, apart = (
        outputs(nnapy("run", "digits.tflite", x, "--json")) for x in (f"all.{suffix}", "frames")
    )
    assert list(together) == [f"all.{suffix}#{number}" for number in range(1, 10)]
    assert list(together.values()) == list(apart.values())


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "digit.png"])
def test_a_pipe_or_a_file_without_a_suffix_is_read_by_its_content(nnapy, name):
    array = np.arange(64, dtype=np.int8).reshape(1, 8, 8, 1)
    np.save("x.npy", array)
    np.savez("x.npz", array)
    shutil.copy(name, "bare")
    reading, writing = os.pipe()
    with io.FileIO(reading), io.FileIO(writing, "w") as pipe:
        pipe.write(Path(name).read_bytes())
        pipe.close()
        named, *others = outputs(
            nnapy("run", "digits.tflite", name, "bare", f"/dev/fd/{reading}", "--json")
        ).values()
    assert others == [named, named]
