"""Stops a step from computing what its readers discard, such as the pixels that a later stride skips."""

from collections import Counter, defaultdict

import numpy as np

from nnapy.compiler.ir.steps import Contraction, Item, Reduction, Step
from nnapy.compiler.ir.view import RawBuffer, View


def crop(steps: list[Item]) -> list[Item]:
    """Buffers keep their layout, with holes, so that no reader changes."""
    writers = Counter(buffer for step in steps for buffer in step.writes())
    reads: dict[RawBuffer, list[View]] = defaultdict(list)
    cropped = []
    for step in reversed(steps):
        if isinstance(step, Step):
            if writers[step.out.buffer] == 1 and step.out.buffer.is_temporary and step.out.is_whole:
                step = _cropped(step, reads[step.out.buffer])
            for formula in step.formulas():
                for buffer in (node.view.buffer for node in formula.loads() if node.args):
                    reads[buffer].append(View.of(buffer, (buffer.size,)))
        for view in step.reads():
            reads[view.buffer].append(view)
        cropped.append(step)
    return cropped[::-1]


def _cropped(step: Step, reads: list[View]) -> Step:
    shape = step.out.shape
    is_croppable = step.core is None or isinstance(step.core, Contraction | Reduction)
    if any(view.is_open for view in (step.out, *reads)):
        return step
    if not is_croppable or len(shape) < 2 or not reads or any(view.size >= step.out.size for view in reads):
        return step
    firsts, lasts, moves = [], [], []
    for view in reads:
        located = view.locate(shape)
        if located is None or min(view.strides, default=0) < 0:
            return step
        first, steps = located
        firsts.append(first)
        lasts.append(first + (np.array(view.shape, int) - 1) @ steps)
        moves += list(steps)
    start, stop = np.min(firsts, axis=0), np.max(lasts, axis=0) + 1
    stride = np.gcd.reduce([*moves, *(firsts - start)], axis=0).clip(min=1)
    # The last axis stays whole: kernels run along it in vectors.
    region = [slice(int(a), int(b), int(by)) for a, b, by in zip(start, stop, stride, strict=True)][:-1]
    return step.with_views(lambda view: view.select(*region))
