"""The order of dispatches: loops unrolled, barriers placed, and how long each buffer is needed."""

from typing import NamedTuple

from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.passes.loops import Repeated, unrolled
from nnapy.compiler.passes.planning import LiveRange
from nnapy.drivers.vulkan.shaders.shader import FAULT, Shader


class Job(NamedTuple):
    step: Step
    shader: Shader


class Call(NamedTuple):
    """One dispatch."""

    job: Job
    # The buffer and the first element of each binding.
    bound: list[tuple[RawBuffer, int]]


def calls_of(jobs: list[Job | Repeated[Job]]) -> list[Call]:
    return [
        Call(job, [homes.get(buffer, (buffer, 0)) for buffer in job.shader.bindings])
        for job, homes in unrolled(jobs, {})
    ]


def assign_stages(calls: list[Call]) -> list[int]:
    """The stage of each dispatch. Those of one stage are independent, and have no barrier between them."""
    stages, stage = [], 0
    read: set[RawBuffer] = set()
    written: set[RawBuffer] = set()
    for (step, shader), bound in calls:
        homes = {inner: home for inner, (home, _) in zip(shader.bindings, bound, strict=True)}
        out = homes.pop(step.out.buffer)
        if out in read or not written.isdisjoint(homes.values()):
            stage, read, written = stage + 1, set(), set()
        read.update(homes.values())
        written.update({out, FAULT} if FAULT in homes else {out})
        stages.append(stage)
    return stages


def buffer_lifetimes(calls: list[Call], stages: list[int]) -> dict[RawBuffer, LiveRange]:
    lifetimes: dict[RawBuffer, LiveRange] = {}
    for call, stage in zip(calls, stages, strict=True):
        for buffer, _ in call.bound:
            so_far = lifetimes.get(buffer, LiveRange(buffer.nbytes, stage, stage))
            lifetimes[buffer] = so_far._replace(last=stage)
    return lifetimes
