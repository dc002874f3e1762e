"""The random graphs of data movement and run-time indexes, with their errors, on the GPU."""

import pytest
from compiler.movement import check

from nnapy.runtime import Compilation


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph(gpu, seed):
    check(seed, lambda graph: Compilation(graph, [gpu]).run)
