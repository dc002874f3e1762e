"""What the front ends cost beside LiteRT: one call, the delegate, and memory.

python benchmarks/interpreter.py TRIVIAL_MODEL MOBILENET_V2
"""

import argparse
import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import nnapy
from nnapy.tflite import Interpreter, NnApiDelegate

# Prints the resident megabytes that one model adds to the imports, and that further loads add to that.
# The first figure includes the modules that are imported on first use.
MEMORY = """
import importlib, mmap, sys
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE / 1e6
def loaded(path):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter
Interpreter = importlib.import_module(sys.argv[1]).Interpreter
imported = resident()
kept = loaded(sys.argv[2])
one = resident()
for _ in range(10):
    loaded(sys.argv[2])
settled = resident()
for _ in range(int(sys.argv[3])):
    loaded(sys.argv[2])
print(f"{one - imported:6.1f} MB; {resident() - settled:+.1f} MB after {sys.argv[3]} more loads")
"""


def zeros(interpreter):
    (detail,) = interpreter.get_input_details()
    return np.zeros(detail["shape"], detail["dtype"])


def one_call(interpreter):
    interpreter.allocate_tensors()
    x, source = zeros(interpreter), interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]

    def call():
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call


def race(calls, repeats, rounds=40):
    """Each call's median seconds, over rounds in which they take turns."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trivial")
    parser.add_argument("network")
    parser.add_argument(
        "--loads", type=int, default=1000, help="of the trivial model; a tenth for the network"
    )
    args = parser.parse_args()

    calls = {"LiteRT": one_call(LiteRT(args.trivial)), "Interpreter": one_call(Interpreter(args.trivial))}
    calls["load"] = partial(nnapy.load(args.trivial), zeros(LiteRT(args.trivial)))
    for name, seconds in race(calls, 1000).items():
        print(f"set, invoke and get: {name:12} {seconds * 1e6:6.2f} µs")

    host = LiteRT(args.network, experimental_delegates=[NnApiDelegate()])
    times = race({"delegate": one_call(host), "own": one_call(Interpreter(args.network))}, 10)
    partitions = [op["op_name"] for op in host._get_ops_details()].count("DELEGATE")
    print(
        f"through LiteRT: {partitions} partition(s), {times['delegate'] * 1e3:.3f} ms against "
        f"{times['own'] * 1e3:.3f} ms in our Interpreter ({times['delegate'] / times['own'] - 1:+.1%})"
    )

    for path, loads in ((args.trivial, args.loads), (args.network, args.loads // 10)):
        for module in ("ai_edge_litert.interpreter", "nnapy.tflite"):
            command = [sys.executable, "-c", MEMORY, module, path, str(loads)]
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            print(f"memory: {module:27} {report.strip()}  {path}")


if __name__ == "__main__":
    main()
