"""MobileNetV2 through PyTorch's NNAPI back end, beside eager mode. Needs PyTorch and a C compiler.

Usage: python benchmarks/pytorch.py [THREADS]
"""

import ctypes
import os
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import torch

from nnapy.capi.build import build

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from pytorch_mobilenet import convert_model_to_nnapi, difference, variants


def medians(calls, image, number=3, rounds=15):
    """Seconds for each call. They take turns, so that a change in load meets them all."""
    times = [[timeit.timeit(partial(call, image), number=number) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) / number for column in zip(*times, strict=True)]


def main(threads="1"):
    os.environ["NNAPY_THREADS"] = threads
    torch.set_num_threads(int(threads))
    with tempfile.TemporaryDirectory() as prefix:
        ctypes.CDLL(str(build(prefix)))
    for name, network, converted, image in variants():
        error = difference(network, converted, image)
        eager, ours = medians([network, converted], image)
        times = f"eager {eager * 1e3:6.2f} ms, nnapy {ours * 1e3:6.2f} ms, {eager / ours:.1f}× (aim: 2)"
        print(f"{name:24}{times}; differs by {error:.1e} of the range")

    x = torch.zeros(1, 4)
    trivial = convert_model_to_nnapi(torch.jit.trace(torch.nn.ReLU().eval(), x), x)
    trivial(x)
    print(f"a call of a trivial network: {medians([trivial], x, number=200)[0] * 1e6:.0f} µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
