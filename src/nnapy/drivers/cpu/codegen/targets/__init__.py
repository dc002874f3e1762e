"""The instruction sets that code is generated for, by the names that `processor.REQUIREMENTS` uses."""

from nnapy.drivers.cpu.codegen.targets import arm, x86
from nnapy.drivers.cpu.codegen.targets.base import Target

TARGETS: dict[str, Target] = {
    "avx512-vbmi": x86.Avx512Vbmi("x86-64-v4", ["+avx512vnni", "+avx512vbmi"]),
    "avx512-vnni": x86.Avx512("x86-64-v4", ["+avx512vnni"]),
    "avx512": x86.Avx512("x86-64-v4"),
    "avx2-vnni": x86.Avx2("x86-64-v3", ["+avxvnni"]),
    "avx2": x86.Avx2("x86-64-v3"),
    "x86_64": Target(x86.TRIPLE, "x86-64-v2"),
    "neon-dot": arm.Neon(["+dotprod"]),
    "neon": arm.Neon(),
    "aarch64": Target(arm.TRIPLE, "generic"),
}
