"""A quick share of the random graphs. In tests/, `python -m compiler.test_movement 20000` runs more."""

import sys
import traceback

import pytest
from compiler.movement import check
from cpu.guarded import run_natively

from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import Processor, runnable_targets


def check_on_a_cpu(seed):
    """Between guard pages. The seed chooses the target, the threads and the size of the cache."""
    targets = runnable_targets()
    processor = Processor(
        targets[seed % len(targets)], (1, 1, 2, 3, 5)[seed % 5], second_cache=1 << 12 + seed % 7
    )

    def prepare(graph):
        image = compile_image(graph, processor)

        def run(values):
            status, outputs = run_natively(image, graph, values, at_end=seed % 11 < 6)
            assert status == 0
            return outputs

        return run

    check(seed, prepare)


@pytest.mark.parametrize("seed", range(300))
def test_a_random_graph(seed):
    check_on_a_cpu(seed)


if __name__ == "__main__":
    failures = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check_on_a_cpu(seed)
        except (Exception, pytest.fail.Exception):
            failures += 1
            traceback.print_exc(limit=-2)
    sys.exit(f"{failures} failed" if failures else 0)
