"""Sequential work: ranking, suppression, running totals and scatters."""

from collections.abc import Callable

from nnapy.compiler.ir.procedures import (
    Finding,
    Matching,
    Pooling,
    Procedure,
    Ranking,
    Running,
    Scattering,
    Suppression,
)
from nnapy.compiler.ir.steps import Step
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.kernels.procedures.matching import MatchKeys
from nnapy.drivers.cpu.codegen.kernels.procedures.selection import Find, Rank, Suppress
from nnapy.drivers.cpu.codegen.kernels.procedures.totals import PoolWindows, Run, Scatter
from nnapy.drivers.cpu.processor import Processor

JOBS: dict[type, Callable[[Step[Procedure], Processor], Job]] = {
    Ranking: Rank,
    Suppression: Suppress,
    Finding: Find,
    Matching: MatchKeys,
    Running: Run,
    Scattering: Scatter,
    Pooling: PoolWindows,
}


def job_for(step: Step[Procedure], processor: Processor) -> Job:
    return JOBS[type(step.core.method)](step, processor)
