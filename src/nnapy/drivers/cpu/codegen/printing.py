"""Each form that a graph takes on its way to machine code, as text."""

from collections.abc import Iterator

from nnapy.compiler.ir.printing import Printer, printed
from nnapy.drivers.cpu.codegen.assemble import generate
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.machine_code import assembly
from nnapy.drivers.cpu.codegen.table import Stages
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Graph


def dump(graph: Graph, processor: Processor, form: str) -> str | None:
    program, jobs, stages, module, *_ = generate(graph, processor)
    match form:
        case "steps":
            return printed(program)
        case "schedule":
            return "\n".join(_schedule(Printer(program), jobs, stages))
        case "llvm":
            return module.text()
        case "asm":
            return assembly(module.target, module.text())
    return None


def _schedule(printer: Printer, jobs: list[Job], stages: Stages) -> Iterator[str]:
    for number, job in enumerate(jobs):
        yield f"job {number}: {job.name}"
        yield from (f"    {line}" for line in printer.steps([job.step]))
    for number, stage in enumerate(stages):
        for thread, task in enumerate(stage):
            yield f"stage {number}, task {thread}:"
            for kernel, job_number, (first, stop, left, right), _, _, target, inner in task:
                if inner:
                    jobs_called = ", ".join(f"job {call.job} ({call.kernel})" for call in inner)
                    yield f"    {kernel}: finds the rows of {jobs_called}"
                elif left == right == stop:
                    yield f"    {kernel}: {'measure' if target is None else f'may jump to stage {target}'}"
                elif left == right:
                    yield f"    {kernel}: slide {stop} bytes"
                else:
                    columns = f", columns {left}:{right}" * (right - left < jobs[job_number].columns)
                    yield f"    {kernel}: job {job_number}, rows {first}:{stop}{columns}"
