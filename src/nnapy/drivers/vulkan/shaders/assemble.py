"""Compiles a graph to an image: shaders, their dispatches in order, the constants and the arena's plan."""

import functools
import math
from collections.abc import Collection, Iterator

from nnapy.compiler.ir.expr import INT8, UINT8
from nnapy.compiler.ir.steps import Depthwise, Program, Reduction, Step
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.lowering import lower
from nnapy.compiler.passes import elementary
from nnapy.compiler.passes.loops import realised
from nnapy.compiler.passes.planning import plan
from nnapy.drivers.vulkan.image import Code, Dispatch, Image, Launch, Space
from nnapy.drivers.vulkan.shaders import contraction, depthwise, reduction
from nnapy.drivers.vulkan.shaders.halving import halved
from nnapy.drivers.vulkan.shaders.legalising import legal_steps
from nnapy.drivers.vulkan.shaders.packing import Packed
from nnapy.drivers.vulkan.shaders.piecing import Pieces, pieced
from nnapy.drivers.vulkan.shaders.scheduling import Job, assign_stages, buffer_lifetimes, calls_of
from nnapy.drivers.vulkan.shaders.shader import FAULT, Shader, most_bindings
from nnapy.drivers.vulkan.shaders.spirv import Capability
from nnapy.drivers.vulkan.target import Target
from nnapy.graph import Graph, OpFailed
from nnapy.graph.errors import ResourceExhaustedPersistent
from nnapy.hal import Kernel

# A table is a scattered read, which costs a GPU about this many operations.
LOOKUP_COST = 16


def lowered(graph: Graph, target: Target) -> Program:
    program = lower(graph, INT8 if target.dot_product else None, LOOKUP_COST)
    return program._replace(steps=halved(program.steps)) if graph.relaxed else program


def compile_image(graph: Graph, target: Target) -> Image:
    """`graph` is static."""
    program = lowered(graph, target)
    calls = calls_of(realised(pieced(program.steps, target), functools.partial(_jobs, target, graph.relaxed)))
    stages = assign_stages(calls)
    lifetimes = buffer_lifetimes(calls, stages)
    if (largest := max((buffer.nbytes for buffer in lifetimes), default=0)) > target.buffer_bytes:
        raise ResourceExhaustedPersistent(
            f"a tensor has {largest} bytes, and a shader can bind {target.buffer_bytes}"
        )

    temporaries, arena_bytes = plan(
        {b: life for b, life in lifetimes.items() if b.is_temporary}, target.alignment
    )
    constants = [buffer for buffer in lifetimes if buffer.value is not None]
    arguments = [*program.inputs, *program.outputs]
    homes: dict[RawBuffer, tuple[int, int]] = {
        FAULT: (Space.FAULT, 0),
        **{buffer: (Space.ARENA, offset) for buffer, offset in temporaries.items()},
        **{buffer: (space, 0) for space, buffer in enumerate(constants, Space.ARGUMENTS + len(arguments))},
        **{view.buffer: (Space.ARGUMENTS + slot, 0) for slot, view in enumerate(arguments) if view},
    }
    codes: dict[Code, int] = {}
    numbers: dict[Shader, int] = {}
    launches: list[Launch] = []
    kernels, dispatches = [], []
    for ((step, shader), bound), stage in zip(calls, stages, strict=True):
        if shader not in numbers:
            numbers[shader] = len(launches)
            code = Code(shader.finish(), len(bound), Capability.COOPERATIVE_MATRIX in shader.capabilities)
            places = [(int(homes[b][0]), homes[b][1], b.nbytes) for b, _ in bound]
            launches.append(Launch(codes.setdefault(code, len(codes)), shader.grid, places))
            kernels.append(_described(step))
        starts = [start for _, start in bound] if shader.moved else []
        dispatches.append(Dispatch(numbers[shader], stage, starts))
    return Image(
        codes=list(codes),
        launches=launches,
        dispatches=dispatches,
        kernels=kernels,
        arena_bytes=arena_bytes,
        argument_bytes=[view.buffer.nbytes if view and view.buffer in lifetimes else 0 for view in arguments],
        output_shapes=[view.shape for view in program.outputs],
        constants=[buffer.data.view(UINT8) for buffer in constants],
    )


def _jobs(target: Target, relaxed: bool, step: Step, moved: Collection[RawBuffer]) -> Iterator[Job]:
    for part in legal_steps(step, target, relaxed):
        shader = Shader(target, moved)
        _emit(shader, part.with_formulas(elementary.expand))
        _check(shader)
        yield Job(part, shader)


def _emit(shader: Shader, step: Step) -> None:
    match step.core:
        case Reduction():
            reduction.reduce(shader, step.with_core(step.core))
        case Depthwise():
            depthwise.convolve(shader, step.with_core(step.core))
        case Packed():
            contraction.contract(shader, step.with_core(step.core))
        case Pieces(pieces):
            reduction.elementwise(shader, *(each.with_formulas(elementary.expand) for each in pieces))
        case _:
            reduction.elementwise(shader, step)


def _check(shader: Shader) -> None:
    for capability, is_offered in (
        (Capability.INT64, shader.target.int64),
        (Capability.FLOAT64, shader.target.float64),
    ):
        if capability in shader.capabilities and not is_offered:
            raise OpFailed(f"a shader needs {capability.name.lower()}, which this GPU lacks")
    for needed, most, what in (
        (len(shader.bindings), most_bindings(shader.target), "buffers"),
        (shader.loop_rounds, shader.target.loop_rounds, "rounds of its loops"),
    ):
        if needed > most:
            raise ResourceExhaustedPersistent(f"a shader needs {needed} {what}, and this GPU allows {most}")


def _described(step: Step) -> Kernel:
    core, name, depth, arithmetic = step.core, "elementwise", 0, "float32"
    if isinstance(core, Reduction):
        name = f"reduce {core.combine}"
    elif isinstance(core, Depthwise):
        name, depth = "depthwise", math.prod(core.weights.shape[:2])
    elif isinstance(core, Packed):
        name = f"contract {core.tile.arithmetic}{' matrices' if core.tile.matrices else ''}"
        depth = math.prod(core.x.shape[step.out.rank - 1 :])
    if isinstance(core, Depthwise | Packed) and core.x.dtype.kind != "f":
        arithmetic = f"int{8 * core.x.dtype.itemsize}"
    moved = sum(buffer.nbytes for buffer in {view.buffer for view in (step.out, *step.reads())})
    return Kernel(
        f"{name} {'×'.join(map(str, step.out.shape))}",
        step.operands,
        step.out.size * depth,
        arithmetic,
        moved,
    )
