"""The inner loops use the instructions that they were written for, and keep their sums in registers."""

import re
from collections import Counter

import pytest
from cpu.families import weighted
from cpu.sketch import Sketch

from nnapy.drivers.cpu.codegen.assemble import generate
from nnapy.drivers.cpu.codegen.machine_code import assembly
from nnapy.drivers.cpu.processor import Processor
from nnapy.ops.convolution import Conv2D, DepthwiseConv2D

# The product of floats, of bytes in a contraction, and of bytes in a depthwise convolution.
PRODUCTS = {
    "avx512-vbmi": ("vfmadd.*zmm", "vpdpbusd.*zmm", "vpdpbusd.*zmm"),
    "avx512-vnni": ("vfmadd.*zmm", "vpdpbusd.*zmm", "vpdpbusd.*zmm"),
    "avx512": ("vfmadd.*zmm", "vpmaddwd.*zmm", "vfmadd.*zmm"),
    "avx2-vnni": ("vfmadd.*ymm", "vpdpbusd.*ymm", "vpdpbusd.*ymm"),
    "avx2": ("vfmadd.*ymm", "vpmaddwd.*ymm", "vfmadd.*ymm"),
    "neon-dot": ("fmla", "sdot", "sdot"),
    "neon": ("fmla", "smlal", "fmla"),
}
STACK = r"\(%rsp\)|\[sp\b"
SPILL = r"mm\d+, -?\d*\(%rsp\)$|^st\w+\s+[qd]\d.*\[sp\b"
every_target = pytest.mark.parametrize("target", PRODUCTS)
every_form = pytest.mark.parametrize("form", ["float32", "int8", "uint8"])


def instructions(target, form, op, weights, axis=0):
    s = Sketch(1, form)
    weighted(s, op, s.tensor((1, 28, 28, 96)), weights, axis, run_time=0)
    module = generate(s.graph(), Processor(target)).module
    return [line.strip() for line in assembly(module.target, module.text()).splitlines()]


def matching(pattern, lines):
    return [line for line in lines if re.search(pattern, line)]


def hottest_loop(lines, product):
    """Of the loops that hold no other, the one with most products."""
    loops, label, start = [], None, 0
    for place, line in enumerate(lines):
        if line.startswith(".LBB"):
            label, start = line.partition(":")[0], place + 1
        elif label and line.endswith(label):
            loops.append(matching(r"^[a-z{]", lines[start : place + 1]))
    return max(loops, key=lambda loop: len(matching(product, loop)))


@every_target
@every_form
@pytest.mark.parametrize(("window", "stride"), [((1, 1), (1, 1)), ((3, 3), (2, 2))])
def test_a_contraction_is_dense_with_products_and_never_touches_the_stack(target, form, window, stride):
    product, op = PRODUCTS[target][form != "float32"], Conv2D(padding="same", stride=stride)
    loop = hottest_loop(instructions(target, form, op, (96, *window, 96)), product)
    products, additions = matching(product, loop), matching("vpaddd", loop)
    assert len(products) >= 8
    assert len(products) + len(additions) >= 0.4 * len(loop)
    assert not matching(STACK, loop)
    if target.startswith("neon"):
        # Replicating loads would take a slot in the vector pipes.
        assert matching(r"\[\d\]$", products) == products


@every_target
@every_form
@pytest.mark.parametrize("stride", [(1, 1), (2, 2)])
def test_a_depthwise_loop_spills_nothing(target, form, stride):
    """It may read weights and masks from the stack, which costs no more than reading their table."""
    product, op = PRODUCTS[target][2 * (form != "float32")], DepthwiseConv2D(padding="same", stride=stride)
    loop = hottest_loop(instructions(target, form, op, (1, 3, 3, 96), axis=3), product)
    assert len(matching(product, loop)) >= 9
    assert not matching(SPILL, loop)


@pytest.mark.parametrize("target", ["neon-dot", "neon"])
@pytest.mark.parametrize("form", ["int8", "uint8"])
def test_neon_rounds_and_saturates_in_single_instructions(target, form):
    lines = instructions(target, form, Conv2D(), (96, 1, 1, 96))
    counts = Counter(line.split()[0].rstrip("2") for line in lines if line)
    assert counts["sqxtn"] + counts["sqxtun"] == 1.5 * counts["fcvtns"] > 0


@pytest.mark.parametrize("form", ["int8", "uint8"])
def test_neon_widens_the_bytes_of_a_depthwise_convolution_directly(form):
    lines = instructions("neon", form, DepthwiseConv2D(padding="same"), (1, 3, 3, 96), axis=3)
    assert not matching("^(zip|shl|sshr|bic)", hottest_loop(lines, "fmla"))
