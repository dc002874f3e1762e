"""What it costs to start, beside LiteRT: loading with an empty and a warm cache, a whole process, and memory.

    python benchmarks/start_up.py MODEL ...

Each figure is the median over fresh processes. Loading is construction and `allocate_tensors`, with all that
they import. Memory is the growth of the resident set from after the import to after ten runs.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nnapy

REPEATS = 9
PROGRAM = """
import sys, time
from {module} import Interpreter

def resident():
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * {page}

before, start = resident(), time.perf_counter()
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
loaded = time.perf_counter()
for _ in range({runs}):
    interpreter.invoke()
print([loaded - start, resident() - before])
"""


def once(module, model, cache, runs=1):
    """Seconds to load, bytes of memory, and seconds for the whole process."""
    program = PROGRAM.format(module=module, runs=runs, page=os.sysconf("SC_PAGE_SIZE"))
    environment = os.environ | {"NNAPY_CACHE_DIR": cache}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, model], env=environment, capture_output=True, check=True
    )
    return [*json.loads(done.stdout), time.perf_counter() - start]


def cold_load(model):
    with tempfile.TemporaryDirectory() as cache:
        return once("nnapy.tflite", model, cache)[0]


def main():
    compileall.compile_dir(Path(nnapy.__file__).parent, quiet=1)
    modules = "nnapy.tflite", "ai_edge_litert.interpreter"
    print("| Model | Empty cache (s) | Warm (ms) | Process (ms) | LiteRT's | Memory (MB) | LiteRT's |")
    print("| --- |" + " ---: |" * 6)
    for model in sys.argv[1:]:
        cold = statistics.median(cold_load(model) for _ in range(3))
        with tempfile.TemporaryDirectory() as cache:
            once(modules[0], model, cache)
            rounds = [[once(module, model, cache) for module in modules] for _ in range(REPEATS)]
            ours, theirs = (
                [*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds, strict=True)
            )
            memory = [once(module, model, cache, runs=10)[1] / 1e6 for module in modules]
        times = f"{cold:.2f} | {ours[0] * 1e3:.0f} | {ours[2] * 1e3:.0f} | {theirs[2] * 1e3:.0f}"
        print(f"| {Path(model).stem} | {times} | {memory[0]:.1f} | {memory[1]:.1f} |")


if __name__ == "__main__":
    main()
