"""`nnapy run` over a folder of photos, beside the obvious script with Pillow and LiteRT.

    python benchmarks/photos.py PHOTO MODEL ... [--count 500] [--rounds 3]

The folder holds crops of PHOTO, as JPEG files of about its size. Each figure is the least over whole
processes that take turns, with nnapy's cache filled. Both run the model on one thread and print each result.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from PIL import Image
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
image, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
_, height, width, _ = image["shape"]
for path in sorted(Path(sys.argv[2]).iterdir()):
    pixels = np.asarray(Image.open(path).convert("RGB").resize((width, height), Image.BILINEAR))[None]
    if image["dtype"] == np.float32:
        pixels = pixels.astype(np.float32) / 127.5 - 1
    interpreter.set_tensor(image["index"], pixels.astype(image["dtype"]))
    interpreter.invoke()
    print(path, interpreter.get_tensor(result["index"]).argmax())
"""


def fill(folder, photo, count):
    rng = np.random.default_rng(0)
    with Image.open(photo) as image:
        for number in range(count):
            left, top, right, bottom = rng.integers(0, min(image.size) // 20, 4).tolist()
            image.crop((left, top, image.width - right, image.height - bottom)).save(folder / f"{number}.jpg")


def once(*arguments):
    """Seconds on the clock, and of processor time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Model | Clock (s) | The script's | Speed-up | Processor (s) | The script's | Speed-up |")
    print("| --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), options.photo, options.count)
        for model in options.models:
            once("-m", "nnapy", "run", model, options.photo)
            rounds = [
                (once("-m", "nnapy", "run", model, folder), once("-c", SCRIPT, model, folder))
                for _ in range(options.rounds)
            ]
            cells = (f"{ours:.2f} | {its:.2f} | {its / ours:.1f}" for ours, its in np.min(rounds, axis=0).T)
            print(f"| {model.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
