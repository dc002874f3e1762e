"""Whole models beside LiteRT and OpenVINO, as a Markdown table with the mean, median and worst ratio.

    python benchmarks/whole_models.py MODEL_OR_FOLDER ... [--threads N] [--seconds S]

The times are those of `nnapy bench`, and a ratio is the faster peer's over nnapy's. The error is the mean
distance from LiteRT's outputs on seeded noise, over their mean size. It needs ai-edge-litert and openvino.
"""

import argparse
import json
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.tflite.oracle import XNNPACK, litert, ours
from support.tflite.samples import samples

PEERS = ("litert", "openvino")
# A model that a peer runs sooner than this measures the call from Python, and is left out of the summary.
LEAST_SECONDS = 8e-6


def error_of(path):
    content = path.read_bytes()
    (inputs,) = samples(LiteRT(model_content=content), 1)
    pairs = zip(ours(content)(*inputs), litert(content, XNNPACK)(*inputs), strict=True)
    return max(np.abs(np.float64(x) - y).sum() / (np.abs(np.float64(y)).sum() or 1) for x, y in pairs)


def medians_of(path, options):
    """In seconds, for each engine that can run the model."""
    flags = f"--json --against {','.join(PEERS)} --threads {options.threads} --seconds {options.seconds}"
    command = [sys.executable, "-m", "nnapy", "bench", path, *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr.strip())
    engines = json.loads(done.stdout)[0]["engines"]
    return {name: figures["median_seconds"] for name, figures in engines.items() if "error" not in figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each engine and model")
    options = parser.parse_args()
    print(f"LiteRT {version('ai-edge-litert')}, OpenVINO {version('openvino')}, threads: {options.threads}\n")
    print("| Model | nnapy (ms) | LiteRT | OpenVINO | Ratio | Error |\n| --- |" + " ---: |" * 5)
    ratios, failures = [], []
    for given in options.models:
        for path in sorted(given.glob("*.tflite")) if given.is_dir() else [given]:
            try:
                times, error = medians_of(path, options), error_of(path)
            except (ValueError, RuntimeError) as failure:
                failures.append(f"{path.stem} did not run: {failure}")
                continue
            best = min(times[name] for name in PEERS if name in times)
            ratio, counts = best / times["nnapy"], best >= LEAST_SECONDS
            ratios += [ratio] * counts
            cells = [f"{times[name] * 1e3:.3g}" if name in times else "–" for name in ("nnapy", *PEERS)]
            cells += [f"{ratio:.2f}" if counts else f"({ratio:.2f})", f"{error:.1g}"]
            print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    if ratios:
        mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
        print(
            f"\n{len(ratios)} models: geometric mean {mean:.2f}, median {median:.2f}, worst {min(ratios):.2f}"
        )
    return "\n".join(failures) or None


if __name__ == "__main__":
    sys.exit(main())
