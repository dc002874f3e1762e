"""The order of dispatches: loops unrolled, barriers placed, and how long each buffer is needed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nnapy.compiler.ir.steps import Loop, Step
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.passes.planning import LiveRange
from nnapy.drivers.vulkan.shaders.shader import VOID_FLAG, Shader

# For each buffer of a loop's body, the outer buffer and the element at which it starts in this round.
Homes = Mapping[RawBuffer, tuple[RawBuffer, int]]


class Job(NamedTuple):
    step: Step
    shader: Shader


class Repeated(NamedTuple):
    loop: Loop
    body: list["Job | Repeated"]


class Call(NamedTuple):
    """One dispatch."""

    job: Job
    # The buffer and the first element of each binding.
    bound: list[tuple[RawBuffer, int]]


def unrolled(jobs: list[Job | Repeated], homes: Homes) -> Iterator[Call]:
    for job in jobs:
        if isinstance(job, Job):
            yield Call(job, [homes.get(buffer, (buffer, 0)) for buffer in job.shader.bindings])
            continue
        for turn in range(job.loop.length):
            inside = dict(homes)
            for inner, outer in (*job.loop.inputs, *job.loop.outputs):
                home, start = homes.get(outer.buffer, (outer.buffer, 0))
                inside[inner] = home, start + outer.offset + turn * outer.strides[0]
            yield from unrolled(job.body, inside)


def assign_stages(calls: list[Call]) -> list[int]:
    """The stage of each dispatch. Those of one stage are independent, and have no barrier between them."""
    stages, stage = [], 0
    read: set[RawBuffer] = set()
    written: set[RawBuffer] = set()
    for (step, shader), bound in calls:
        homes = {
            inner: home
            for inner, (home, _) in zip(shader.bindings, bound, strict=True)
            if inner is not VOID_FLAG
        }
        out = homes.pop(step.out.buffer)
        if out in read or not written.isdisjoint(homes.values()):
            stage, read, written = stage + 1, set(), set()
        read.update(homes.values())
        written.add(out)
        stages.append(stage)
    return stages


def buffer_lifetimes(calls: list[Call], stages: list[int]) -> dict[RawBuffer, LiveRange]:
    lifetimes: dict[RawBuffer, LiveRange] = {}
    for call, stage in zip(calls, stages, strict=True):
        for buffer, _ in call.bound:
            so_far = lifetimes.get(buffer, LiveRange(buffer.nbytes, stage, stage))
            lifetimes[buffer] = so_far._replace(last=stage)
    return lifetimes
