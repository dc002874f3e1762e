"""What the tests of isolation share."""

import os
import select
from pathlib import Path

from nnapy import Burst, Execution

PATIENCE = 30


def is_gone(pid):
    """Waits for a process to end, be it a child or not."""
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    with open(descriptor) as death:
        return bool(select.select([death], [], [], PATIENCE)[0])


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


def ways(compilation, x, y, **options):
    """Each way to compute y from x. The last repeats a run that has succeeded."""
    burst, reusable = Burst(compilation), Execution(compilation, [x], [y], reusable=True, **options)
    reusable.compute()
    return [
        lambda: Execution(compilation, [x], [y], **options).compute(),
        lambda: Execution(compilation, [x], [y], **options).start().wait(),
        lambda: Execution(compilation, [x], [y], **options).compute(burst),
        reusable.compute,
    ]
