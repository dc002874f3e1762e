"""All that shaders depend on in a device."""

from typing import NamedTuple

# So many threads keep one core of a GPU busy.
THREADS_PER_CORE = 256


class Matrices(NamedTuple):
    """One shape of cooperative product: [rows, depth] × [depth, columns]."""

    # "float16", summed in float32, or "int8", summed in int32.
    arithmetic: str
    rows: int
    columns: int
    depth: int


class Target(NamedTuple):
    """The defaults are the least that Vulkan promises."""

    # The most threads in a workgroup, a power of two.
    workgroup: int = 128
    shared_bytes: int = 16384
    groups_per_axis: int = 65535
    bindings: int = 4
    buffer_bytes: int = 1 << 27
    alignment: int = 256
    # The most rounds of all of a thread's loops together.
    loop_rounds: int = 1 << 31
    # Estimates: how many threads keep it busy, and how many sums a thread can hold in registers.
    busy_threads: int = 4096
    accumulators: int = 16
    int64: bool = False
    float64: bool = False
    preserves_nan: bool = False
    # The faster kinds of product, which `selfcheck` tries before they are used.
    float16: bool = False
    dot_product: bool = False
    matrices: tuple[Matrices, ...] = ()
    subgroup: int = 32
