"""Compiles a Sketch for any target, runs it between guard pages, and checks it."""

import contextlib
import functools
import os
import zlib

from cpu.emulated import CORES, run_emulated
from cpu.families import FAMILIES, FLOATS
from cpu.guarded import run_natively, with_tasks_reversed
from cpu.simulated import SIMULATED
from cpu.sketch import FORMS, Sketch

from nnapy.compiler.support import refusals
from nnapy.drivers.cpu.abi import RunStatus
from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.graph import BadData
from nnapy.testing.comparison import check_outputs

# The simulated ones take LLVM five times as long.
_ASKED_FOR = SIMULATED if os.environ.get("NNAPY_TEST_SIMULATED") else []
ALL_TARGETS = list(dict.fromkeys([*_ASKED_FOR, *runnable_targets(), *CORES]))
ROUNDS = int(os.environ.get("NNAPY_TEST_ROUNDS", "1"))


class Unmet(Exception):
    """The image turned the sizes down."""


def run(graph, inputs, processor):
    """The outputs, which must be the same bytes whichever end is guarded and whichever task goes first."""
    assert not any(reasons := refusals(graph, reads_sizes=True)), reasons
    return run_image(compile_image(graph, processor), graph, inputs, processor.target)


def run_image(image, graph, inputs, target):
    execute = (
        run_natively
        if target in (*runnable_targets(), *SIMULATED)
        else functools.partial(run_emulated, target)
    )
    status, outputs = execute(image, graph, inputs, at_end=True)
    other_status, others = execute(with_tasks_reversed(image), graph, inputs, at_end=False)
    if status == other_status == RunStatus.UNMET:
        raise Unmet
    if status == other_status == RunStatus.BAD_INDEX:
        raise BadData("an index is out of range")  # Only a native run can say which.
    assert status == other_status == 0
    assert_same_bytes(others, outputs)
    return outputs


def assert_same_bytes(actual, expected):
    for place, (one, other) in enumerate(zip(actual, expected, strict=True)):
        is_same = one.tobytes() == other.tobytes()
        assert is_same, f"output {place} differs at {(one != other).sum()} of {one.size} elements"


def random_processor(s, target, threads):
    return Processor(
        target, threads, s.pick(1 << 10, 32 << 10), s.pick(16 << 10, 64 << 10, 128 << 10, 1 << 20)
    )


def drawn(draw, forms, target, seed, extremes=False):
    """Each target gets cases of its own. Consecutive seeds go through the forms."""
    key = zlib.crc32(f"{draw.__name__} {target}".encode())
    s = Sketch([key, seed, extremes], forms[(key + seed) % len(forms)], extremes)
    draw(s)
    return s


@contextlib.contextmanager
def described(s, processor):
    try:
        yield
    except Exception as error:
        error.add_note(f"{processor}\n{s}")
        raise


def checked(s, processor):
    with described(s, processor):
        outputs = run(s.graph(), s.arguments(), processor)
        s.check(outputs)
    return outputs


def check_family(name, target, seed, extremes=False):
    """With `extremes`, the inputs hold a few NaNs and infinities."""
    draw, forms = FAMILIES[name]
    s = drawn(draw, FLOATS if extremes else forms, target, seed, extremes)
    checked(s, random_processor(s, target, s.pick(1, 1, 2, 3, 5, 16)))


def check_network(draw, target, seed):
    s = drawn(draw, FORMS, target, seed)
    processor = random_processor(s, target, s.between(2, 5))
    graph, inputs = s.graph(), s.arguments()
    with described(s, processor):
        outputs = run(graph, inputs, processor)
        assert_same_bytes(outputs, run(graph, inputs, processor._replace(threads=1)))
        if s.steps == 0:
            assert_same_bytes(outputs, [s.held[index].data for index in graph.outputs])
        check_outputs(graph, inputs, outputs, lambda variant: run(variant, inputs, processor))
