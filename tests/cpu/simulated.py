"""The newer x86 targets on a processor with only AVX2, by names such as "simulated-avx512".

The kernels are the real target's, with its lanes, masks and dot products. LLVM splits the wide vectors, and
each intrinsic that AVX2 lacks is spelled out, from Intel's description of it.
"""

import copy
import functools
import operator

from nnapy.drivers.cpu.codegen.ir import I32
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.targets.base import concatenate, split
from nnapy.drivers.cpu.processor import REQUIREMENTS, runnable_targets

# These work within each half of a vector.
_BY_HALVES = {
    "pmaddw.d": "avx2.pmadd.wd",
    "packssdw": "avx2.packssdw",
    "packuswb": "avx2.packuswb",
    "packsswb": "avx2.packsswb",
}


class Spelling:
    """Stands in for a builder."""

    def __init__(self, builder):
        self._builder = builder

    def __getattr__(self, name):
        return getattr(self._builder, name)

    def call(self, name, result, *args, **options):
        b, short = self._builder, name.removeprefix("llvm.x86.avx512.").rpartition(".")[0]
        if not name.startswith("llvm.x86.avx512."):
            return b.call(name, result, *args, **options)
        if short.startswith("vpdp"):
            total, x, weights = args
            products = b.convert("zext" if short == "vpdpbusd" else "sext", x, I32) * b.convert(
                "sext", weights, I32
            )
            group = x.type.lanes // result.lanes
            terms = (b.shuffle(range(first, x.type.lanes, group), products) for first in range(group))
            return functools.reduce(operator.add, terms, total)
        if short.startswith("vpermi2var"):
            first, indexes, second = args
            table, found = concatenate([first, second]), first
            for lane in range(result.lanes):
                entry = b.pure(
                    result.times(0), f"extractelement {table}, {_unsigned(b, indexes, lane, table)}"
                )
                found = b.pure(result, f"insertelement {found}, {entry}, i32 {lane}")
            return found
        narrow, args = ("avx.cvt.ps2dq.256", args[:1]) if "cvtps2dq" in short else (_BY_HALVES[short], args)
        halves = zip(*(split(arg, arg.type.lanes // 2) for arg in args), strict=True)
        return concatenate(
            [b.call(f"llvm.x86.{narrow}", result.times(result.lanes // 2), *half) for half in halves]
        )


def _unsigned(b, indexes, lane, table):
    return b.convert("zext", b.lane(indexes, lane), I32) & table.type.lanes - 1


def _spelled(method, b, *args):
    return method(Spelling(b), *args)


def _simulated(real):
    target = copy.copy(real)
    target.cpu, target.features = TARGETS["avx2"].cpu, ()
    for name in ("dot", "rounded", "pack", "lookup"):
        setattr(target, name, functools.partial(_spelled, getattr(real, name)))
    return target


_LACKING = [name for name in REQUIREMENTS["x86_64"] if name not in runnable_targets()]
SIMULATED = [f"simulated-{name}" for name in _LACKING if "avx2" in runnable_targets()]
TARGETS.update({name: _simulated(TARGETS[name.removeprefix("simulated-")]) for name in SIMULATED})
