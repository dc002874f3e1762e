"""Measures the processor's limit, with a loop of nothing but independent dot products."""

import ctypes
import functools
import timeit

from nnapy.drivers.cpu.codegen.ir import FLOAT, I8, I16, I32, PTR, Builder, Value
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.native import address, executable
from nnapy.hal.pages import allocate

ITERATIONS = 200_000
CHAINS = 12


@functools.cache
def measure(name: str, arithmetic: str) -> float:
    target, b = TARGETS[name], Builder()
    element, group = {"float32": (FLOAT, 1), "int16": (I16, target.word_group), "int8": (I8, 4)}[arithmetic]
    if arithmetic == "int8" and target.byte_type is None:
        return measure(name, "int16")
    memory, total = Value(b, PTR, "%memory"), (FLOAT if element.is_float else I32).times(target.lanes)
    factor = element.times(target.lanes * group)
    places = [b.address(memory, chain, total) for chain in range(CHAINS)]
    with b.loop(0, ITERATIONS, values=[b.load(total, place) for place in places]) as loop:
        # Inputs are fresh from memory, so that no product can be shared or hoisted.
        inputs = (b.effect(factor, f"load volatile {factor}, {memory}") for _ in range(CHAINS // 2))
        products = ((x, b.load(factor, place)) for x in inputs for place in places[:2])
        loop.values = [target.dot(b, value, *pair) for value, pair in zip(loop.values, products, strict=True)]
    for value, place in zip(loop.values, places, strict=True):
        b.store(value, place)
    b.lines.append("ret void")
    code, starts = machine_code(
        target, module_text(target, {"void @peak(ptr %memory)": b.body()}, b.declarations)
    )
    loaded, zeros = executable(code), allocate(CHAINS * 4 * target.lanes)
    run = functools.partial(
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address(loaded) + starts["peak"]), address(zeros)
    )
    return ITERATIONS * CHAINS * factor.lanes / min(timeit.repeat(run, number=1, repeat=30))
