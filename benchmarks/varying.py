"""Requests of ever new sizes beside LiteRT and OpenVINO, as a Markdown table.

    python benchmarks/varying.py FOLDER [--threads N] [--requests N]

A request resizes the input, runs the model and reads the output. The engines take turns at each, and a time
is the mean over all. The ratio is the faster peer's over nnapy's. "General" is the time of the code for any
size over that of code for the size at hand, at its worst of three. It needs ai-edge-litert and openvino.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import nnapy
from nnapy.tflite import Interpreter

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.tflite.models import run

sys.modules["openvino_telemetry"] = None  # which keeps it off the network
import openvino  # noqa: E402

# By the input's rank: tokens, frames and pixels.
LENGTHS = {2: (5, 200), 3: (20, 1000), 4: (96, 400)}


def drawn(detail, rng):
    """One request in ten is a batch of three."""
    pattern = detail["shape_signature"]
    free = [3 if rng.random() < 0.1 else 1, *rng.integers(*LENGTHS[len(pattern)], len(pattern) - 1)]
    shape = np.where(pattern < 0, free, pattern)
    values = rng.integers(1, 1000, shape) if detail["dtype"] == np.int32 else rng.standard_normal(shape)
    return values.astype(detail["dtype"])


def by_interpreter(engine, path, threads):
    interpreter = engine(str(path), num_threads=threads)
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def request(x):
        interpreter.resize_tensor_input(source["index"], x.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return request


def by_openvino(path, threads, example):
    """None if it cannot run the model."""
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    try:
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        request.infer([example])
    except RuntimeError:
        return None
    return lambda x: request.infer([x], share_inputs=True)[0]


def general_over_special(path, threads, x):
    net = nnapy.load(path, threads=threads)
    special = net.compilation(x.shape)
    calls = [lambda: net(x), lambda: special.run([x])]
    general, exact = np.min([[timeit.timeit(call, number=3) for call in calls] for _ in range(7)], axis=0)
    return general / exact


def row(path, options):
    rng, (detail,) = np.random.default_rng(0), LiteRT(str(path)).get_input_details()
    first, *requests = (drawn(detail, rng) for _ in range(options.requests + 1))
    began = time.perf_counter()
    ours = by_interpreter(Interpreter, path, options.threads)
    answer, start = ours(first), time.perf_counter() - began
    expected = run(LiteRT(str(path)), first)[0]
    engines = [ours, by_interpreter(LiteRT, path, options.threads), by_openvino(path, options.threads, first)]
    times = np.full((len(requests), len(engines)), np.inf)
    for number, x in enumerate(requests):
        for place, engine in enumerate(engines):
            if engine:
                times[number, place] = timeit.timeit(lambda engine=engine, x=x: engine(x), number=1)
    means = times.mean(axis=0)
    general = max(general_over_special(path, options.threads, x) for x in requests[:3])
    error = np.abs(answer - expected).sum() / np.abs(expected).sum()
    cells = [f"{mean * 1e3:.3g}" if mean < np.inf else "–" for mean in means]
    ratio = min(means[1:]) / means[0]
    print(
        f"| {path.stem} | {' | '.join(cells)} | {ratio:.2f} | {general:.2f} | {start:.1f} | {error:.0e} |",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--requests", type=int, default=60)
    options = parser.parse_args()
    print("| Model | nnapy (ms) | LiteRT | OpenVINO | Ratio | General | First request (s) | Error |")
    print("| --- |" + " ---: |" * 7)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NNAPY_CACHE_DIR"] = cache
        ratios = [row(path, options) for path in sorted(options.folder.glob("*.tflite"))]
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    print(f"\nGeometric mean {mean:.2f}, median {median:.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
