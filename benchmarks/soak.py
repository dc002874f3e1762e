"""One model under load from threads, forked children and asyncio at once; then how costs grow with size.

    python benchmarks/soak.py [MODEL] [--minutes M] [--threads N]

Every answer is compared with a serial run's. The exit status is 1 if one differs, or if memory, threads or
descriptors grow.
"""

import argparse
import asyncio
import mmap
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import nnapy

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.tflite.writer import Net, write

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "digits.tflite"
THREADS, TASKS, SAMPLES, ROUNDS = 8, 4, 16, 10
# The allocator keeps a little for each thread that it has served.
ALLOWED_MEGABYTES = 4
# Batch, side of the image, and pairs of layers.
SIZES = {
    "usual": (1, 64, 10),
    "10 × batch": (10, 64, 10),
    "10 × pixels": (1, 202, 10),
    "10 × operations": (1, 64, 100),
}


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


class Load:
    """Each way of running gives the number of its runs, and of wrong answers among them."""

    def __init__(self, path, threads):
        self.net, rng = nnapy.load(path, threads=threads), np.random.default_rng(0)
        operands = self.net.inputs.values()
        self.samples = [[x.store(rng.uniform(0, 1, x.dims)) for x in operands] for _ in range(SAMPLES)]
        serial = nnapy.load(path)
        self.answers = [
            [value.tobytes() for value in serial.run(*inputs).values()] for inputs in self.samples
        ]

    def is_wrong(self, run, outputs):
        return [value.tobytes() for value in outputs] != self.answers[run % SAMPLES]

    def directly(self, end):
        runs = wrong = 0
        while time.monotonic() < end:
            wrong += self.is_wrong(runs, self.net.run(*self.samples[runs % SAMPLES]).values())
            runs += 1
        return np.array([runs, wrong])

    def in_children(self, end):
        """Each is forked while the other threads are in the middle of their runs."""
        counts = np.zeros(2, int)
        while time.monotonic() < end:
            result = np.frombuffer(mmap.mmap(-1, counts.nbytes), int)
            if not (child := os.fork()):
                try:
                    result[:] = self.directly(time.monotonic() + 0.1)
                    os._exit(0)
                finally:
                    os._exit(1)
            counts += (0, 1) if os.waitpid(child, 0)[1] else result
        return counts

    def under_asyncio(self, end):
        compilation = self.net.compilation()

        async def task():
            runs = wrong = 0
            while time.monotonic() < end:
                execution = nnapy.Execution(compilation)
                for place, value in enumerate(self.samples[runs % SAMPLES]):
                    execution.set_input(place, value)
                outputs = [np.empty(operand.dims, operand.dtype) for operand in self.net.outputs.values()]
                for place, array in enumerate(outputs):
                    execution.set_output(place, array)
                await execution.start()
                wrong += self.is_wrong(runs, outputs)
                runs += 1
            return np.array([runs, wrong])

        async def tasks():
            return sum(await asyncio.gather(*(task() for _ in range(TASKS))))

        return asyncio.run(tasks())


def soak(path, threads, seconds):
    """Whether all was well. Growth is the median of the later rounds, less that of the earlier."""
    load, usage, wrong = Load(path, threads), [], 0
    # Each way with its share of a round. The threads starve an event loop of the GIL, so it outlasts them.
    ways = [(load.in_children, 0.75), (load.under_asyncio, 1), *[(load.directly, 0.75)] * THREADS]
    print("| Round | Runs: threads | children | asyncio | Wrong | Resident (MB) | Threads | Descriptors |")
    print("| ---: " * 8 + "|")
    with ThreadPoolExecutor(len(ways)) as pool:
        for number in range(ROUNDS):
            start = time.monotonic()
            running = [pool.submit(way, start + share * seconds / ROUNDS) for way, share in ways]
            counts = np.array([future.result() for future in running])
            (forked, awaited, *direct), errors = counts[:, 0], counts[:, 1].sum()
            usage.append(
                [resident_megabytes(), *(len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))]
            )
            figures = (number + 1, sum(direct), forked, awaited, errors, *usage[-1])
            print("| {} | {:,} | {:,} | {:,} | {} | {:.1f} | {} | {} |".format(*figures), flush=True)
            wrong += errors
    growth = np.median(usage[ROUNDS // 2 :], axis=0) - np.median(usage[: ROUNDS // 2], axis=0)
    print(
        "\n{} wrong; growth of {:+.1f} MB, {:+.0f} threads and {:+.0f} descriptors.\n".format(wrong, *growth)
    )
    return not wrong and (growth <= [ALLOWED_MEGABYTES, 0, 0]).all()


def separable_network(batch, side, pairs, channels=32):
    net, rng, shape = Net(), np.random.default_rng(0), (batch, side, side, channels)
    x = net.input(shape)
    layers = {"DEPTHWISE_CONV_2D": (1, 3, 3, channels), "CONV_2D": (channels, 1, 1, channels)}
    for name, weights in [*layers.items()] * pairs:
        constants = [net.constant(np.float32(rng.normal(0, 0.2, dims))) for dims in (weights, channels)]
        x = net.op(
            name, [x, *constants], net.tensor(shape), stride_h=1, stride_w=1, fused_activation_function=3
        )
    net.outputs = [x]
    return write(net), np.float32(rng.random(shape))


def costs(threads, size):
    """Seconds to compile and to run, and the megabytes that the model holds, in a process of its own."""
    os.environ["NNAPY_CACHE_MB"] = "0"
    nnapy.load(separable_network(1, 8, 1)[0])
    content, x = separable_network(*size)
    before, times = resident_megabytes(), [time.perf_counter()]
    net = nnapy.load(content, threads=threads)
    for _ in range(20):
        times.append(time.perf_counter())
        net(x)
    loading, *runs = np.diff(times)
    return np.array([loading, np.median(runs), resident_megabytes() - before])


def scaling(threads):
    print("| Size | Compile (ms) | Run (ms) | Memory (MB) | Times the usual |")
    print("| --- | ---: | ---: | ---: | --- |")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        measured = list(pool.map(partial(costs, threads), SIZES.values()))
    for name, figures in zip(SIZES, measured, strict=True):
        cells = " | ".join(f"{figure:,.1f}" for figure in figures * [1e3, 1e3, 1])
        print(f"| {name} | {cells} | {', '.join(f'{ratio:.1f}' for ratio in figures / measured[0])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=EXAMPLE, help="without variables")
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--threads", type=int, default=2, help="for each run")
    options = parser.parse_args()
    is_sound = soak(options.model, options.threads, 60 * options.minutes)
    scaling(options.threads)
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
