"""Tries each faster kind of product on the device itself, so that a faulty one is never used.

The factors are small whole numbers, which every kind of arithmetic must multiply and add exactly.
"""

import logging

import numpy as np

from nnapy.cache import DiskCache
from nnapy.drivers.sharing import gathered
from nnapy.drivers.vulkan.api import translated
from nnapy.drivers.vulkan.device import Device
from nnapy.drivers.vulkan.executable import Executable
from nnapy.drivers.vulkan.shaders.assemble import compile_image
from nnapy.drivers.vulkan.target import Target
from nnapy.graph import Error, GraphBuilder, Operand, Quantization
from nnapy.graph.errors import DeadObject, ResourceExhaustedTransient
from nnapy.hal.memory import bytes_of
from nnapy.ops.linear import FullyConnected

# Rows, depth and columns that leave every tile ragged, with x read by the quad and by the element.
_SIZES = ((133, 100, 136), (70, 67, 69))
# Few busy threads bring out the largest tiles, and many the smallest.
_BUSY_THREADS = (1, 1 << 30)


def verified(device: Device, target: Target) -> Target:
    """`target` without whatever gives a wrong answer."""
    plain = target._replace(matrices=())
    offers = {"float16": target.float16, "int8": target.dot_product}
    works = {kind: offered and _is_right(device, plain, kind) for kind, offered in offers.items()}
    matrices = tuple(
        shape
        for shape in target.matrices
        if works[shape.arithmetic] and _is_right(device, plain._replace(matrices=(shape,)), shape.arithmetic)
    )
    return target._replace(float16=works["float16"], dot_product=works["int8"], matrices=matrices)


def _is_right(device: Device, target: Target, arithmetic: str) -> bool:
    trials = zip(_SIZES, _BUSY_THREADS, strict=True)
    try:
        with translated():
            is_right = all(
                multiplies(device, target._replace(busy_threads=n), arithmetic, *size) for size, n in trials
            )
    except (DeadObject, ResourceExhaustedTransient):
        raise
    except Error:
        is_right = False
    if not is_right:
        what = f"{arithmetic} {'cooperative matrices' if target.matrices else 'products'}"
        logging.getLogger("nnapy").warning(
            "%s failed a check of its %s, which go unused", device.physical.name, what
        )
    return is_right


def multiplies(device: Device, target: Target, arithmetic: str, rows: int, depth: int, columns: int) -> bool:
    """Whether one product of matrices comes out exactly."""
    dtype, bound = (np.dtype("i1"), 128) if arithmetic == "int8" else (np.dtype("f4"), 4)
    unit = Quantization.uniform(1.0, 0) if arithmetic == "int8" else None
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(-bound, bound, (n, depth)).astype(dtype) for n in (rows, columns))
    builder = GraphBuilder()
    source, factor = builder.add(Operand(dtype, x.shape, unit)), builder.add(Operand.constant(weights, unit))
    sums = np.zeros((rows, columns), np.float32)
    result = builder.apply(FullyConnected(), [source, factor, None], Operand(sums.dtype, sums.shape))
    image = compile_image(builder.build([source], [result], relaxed=True), target)
    held = gathered(image.constants, 0, DiskCache(max_bytes=0))
    Executable(device, image, held).run([bytes_of(x), bytes_of(sums)])
    return np.array_equal(sums, x.astype(float) @ weights.T)
