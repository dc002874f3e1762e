"""What this machine offers, found without loading LLVM."""

import functools
import math
import os
from contextlib import suppress
from typing import NamedTuple

from nnapy.graph import BadData
from nnapy.graph.errors import UnavailableDevice

_AVX2 = ("avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# For each architecture, its targets from best to portable, with the flags of /proc/cpuinfo that they need.
REQUIREMENTS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "avx512-vbmi": (*_AVX512, "avx512_vnni", "avx512vbmi"),
        "avx512-vnni": (*_AVX512, "avx512_vnni"),
        "avx512": _AVX512,
        "avx2-vnni": (*_AVX2, "avx_vnni"),
        "avx2": _AVX2,
        "x86_64": (),
    },
    "aarch64": {"neon-dot": ("asimddp",), "neon": (), "aarch64": ()},
}
# The first holds a quota and its period. Version 1 has a file for each.
_QUOTA_FILES = ("max", "cfs_quota_us", "cfs_period_us")


class Processor(NamedTuple):
    """All that generated code depends on."""

    target: str
    threads: int = 1
    # Bytes of data cache for each core.
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10


def host(threads: int = 1) -> Processor:
    """This machine, or the lesser one that $NNAPY_TARGET names. Threads are limited to the usable cores."""
    available = runnable_targets()
    target = os.environ.get("NNAPY_TARGET") or available[0]
    if target == "portable":
        target = available[-1]
    if target not in available:
        raise BadData(
            f"NNAPY_TARGET is {target!r}, but this processor runs only {', '.join(available)} and portable"
        )
    return Processor(target, min(threads, usable_cores()) if threads > 1 else 1, *_caches())


@functools.cache
def runnable_targets() -> list[str]:
    machine = os.uname().machine
    if machine not in REQUIREMENTS:
        raise UnavailableDevice(f"nnapy-cpu generates code for {' and '.join(REQUIREMENTS)}, not {machine}")
    with open("/proc/cpuinfo") as lines:
        flags = set(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())
    return [name for name, needed in REQUIREMENTS[machine].items() if flags.issuperset(needed)]


def usable_cores() -> int:
    """The cores that this process may run on, or as many as its container's quota pays for."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, quota_cores() or cores)


def quota_cores(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    """The tightest quota of this process's control group and those above it, in either version."""
    quotas = []
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"{root}/{controllers}{'/'.join(parts[: depth + 1])}/cpu"
            words = " ".join(_text(f"{folder}.{name}") for name in _QUOTA_FILES).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


@functools.cache
def _caches() -> tuple[int, int]:
    """Index 0 is the first-level data cache and index 2 the second level. Many Arm boards state neither."""
    sizes = (_text(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").strip() for index in (0, 2))
    first, second = (int(size[:-1]) << 10 if size.endswith("K") else 0 for size in sizes)
    defaults = Processor("")
    return first or defaults.first_cache, min(second, 2 << 20) or defaults.second_cache


def _text(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""
