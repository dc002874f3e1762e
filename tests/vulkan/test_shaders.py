"""Shaders against the reference, as compiled for this device and for others that it can stand in for."""

import itertools
import random
import subprocess

import numpy as np
import pytest

import nnapy
from nnapy.drivers.vulkan.shaders import matrices, tiling
from nnapy.drivers.vulkan.shaders.assemble import compile_image
from nnapy.drivers.vulkan.shaders.builder import Builder, Variable
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, BuiltIn, Capability
from nnapy.drivers.vulkan.target import Matrices, Target
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.testing.comparison import compare_with_reference
from nnapy.testing.conformance import MODES, case_files, load_cases, run_case
from nnapy.testing.random.graphs import random_graph

VARIANTS = {
    "as it is": {},
    "discrete": {"dot_product": True, "busy_threads": 32768, "accumulators": 64},
    "large tiles": {"dot_product": True, "busy_threads": 1, "accumulators": 64},
    "cramped": {
        "workgroup": 64,
        "shared_bytes": 4096,
        "groups_per_axis": 8,
        "bindings": 5,
        "float16": False,
        "matrices": (),
    },
}
SHAPES = (Matrices("float16", 16, 8, 16), Matrices("int8", 16, 16, 32))


def convolution(dtype, channels=(12, 70), relaxed=False, size=9):
    """A 3 × 3 convolution of whole numbers, and an input for it."""
    rng, model = np.random.default_rng(0), nnapy.Model()
    model.relax_computation_float32_to_float16(relaxed)
    zero = {"float32": 0, "int8": -5, "uint8": 131}[dtype]
    x, weights = (
        rng.integers(-4, 5, shape)
        for shape in ((2, size, size, channels[0]), (channels[1], 3, 3, channels[0]))
    )
    if dtype == "float32":
        y = model.conv_2d(model.input(x.shape), weights, np.ones(channels[1]), padding="same")
    else:
        source = model.input(x.shape, np.dtype(dtype), scale=1.0, zero_point=zero)
        factor = model.constant((weights + zero - 9).astype(dtype), scale=1.0, zero_point=zero - 9)
        y = model.conv_2d(
            source, factor, [1] * channels[1], padding="same", output_scale=3.0, output_zero_point=zero
        )
    model.output(y)
    return model.finish(), (x + zero).astype(dtype)


def matrix_product(dtype, rows, depth, columns, relaxed):
    """A fully connected layer of whole numbers, and an input for it."""
    rng, model = np.random.default_rng(0), nnapy.Model()
    model.relax_computation_float32_to_float16(relaxed)
    x, weights = (rng.integers(-4, 5, (n, depth)).astype(dtype) for n in (rows, columns))
    unit, result = ({"scale": 1.0}, {"output_scale": 3.0}) if dtype == "int8" else ({}, {})
    factors = model.input(x.shape, x.dtype, **unit), model.constant(weights, **unit)
    model.output(model.fully_connected(*factors, list(range(columns)), **result))
    return model.finish(), x


def run(model, driver, *inputs):
    return nnapy.Compilation(model, [driver]).run(inputs)[0]


def kernel_names(model, driver):
    (partition,) = nnapy.Compilation(model, [driver]).plan.partitions
    return " ".join(kernel.name for kernel in partition.prepared.kernels())


@pytest.mark.parametrize("mode", MODES)
def test_a_sample_of_conformance_cases(shared, gpu, mode):
    rng = random.Random(mode)
    files = rng.sample(case_files(shared / "conformance"), 40)
    groups = ([case for case in load_cases(path) if MODES[mode].applies(case)] for path in files)
    cases = [rng.choice(group) for group in groups if group]
    outcomes = {case.name: run_case(case, gpu, MODES[mode]) for case in cases}
    assert not {name: reason for name, (status, reason) in outcomes.items() if status == "failed"}
    assert sum(status == "passed" for status, _ in outcomes.values()) >= 0.6 * len(cases) > 0


@pytest.mark.parametrize("name", VARIANTS)
def test_random_graphs(variant, name):
    driver, first = variant(**VARIANTS[name]), 100 * list(VARIANTS).index(name)
    for seed in range(first, first + 8):
        _, model, inputs = random_graph(seed, operations=8)
        compare_with_reference(model.graph, inputs, driver)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_arithmetic_is_exact_on_ragged_tiles(variant, name):
    driver = variant(**VARIANTS[name])
    assert driver.verified_target == driver.target
    for dtype, relaxed, depth in (
        ("float32", False, 3),
        ("float32", True, 12),
        ("int8", False, 12),
        ("uint8", False, 5),
    ):
        model, x = convolution(dtype, (depth, 70), relaxed)
        np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])


@pytest.mark.parametrize(("dtype", "relaxed"), [("float32", False), ("float32", True), ("int8", False)])
def test_any_tile_gives_the_same_sums(variant, monkeypatch, dtype, relaxed):
    driver, rng = variant(**VARIANTS["discrete"]), random.Random(0)
    driver.verified_target = driver.target

    def any_tile(target, arithmetic, problem):
        shapes = [None, *(shape for shape in target.matrices if shape.arithmetic == arithmetic)]
        return rng.choice(
            [tile for m in shapes for tile in tiling.candidates(target, arithmetic, m, problem)]
        )

    monkeypatch.setattr(tiling, "choose", any_tile)
    for _ in range(20):
        sizes = (rng.randint(1, 40) * rng.choice([1, 4, 16]) for _ in range(3))
        model, x = matrix_product(dtype, *sizes, relaxed)
        np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])


@pytest.mark.parametrize(("dtype", "relaxed"), [("float32", False), ("float32", True), ("int8", False)])
def test_the_weights_lie_alike_for_any_number_of_rows(dtype, relaxed):
    target = Target(busy_threads=32768, accumulators=64, float16=True, dot_product=True)
    layouts, widths = set(), set()
    for rows in (1, 9, 100, 4000):
        model = nnapy.Model()
        model.relax_computation_float32_to_float16(relaxed)
        unit, result = ({"scale": 1.0}, {"output_scale": 3.0}) if dtype == "int8" else ({}, {})
        weights = model.constant(np.random.default_rng(0).integers(-9, 9, (200, 150)).astype(dtype), **unit)
        model.output(
            model.fully_connected(model.input((rows, 150), dtype, **unit), weights, [0] * 200, **result)
        )
        layouts.add(max(compile_image(specialize(model.finish().graph), target).constants, key=len).tobytes())
        widths.add(tiling.choose(target, dtype, tiling.Problem(1, rows, 200, 150)).columns)
    assert len(layouts) == 1 < len(widths)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_long_sum_with_few_results_is_divided(variant, dtype):
    driver, (model, x) = variant(**VARIANTS["discrete"]), convolution(dtype, (2048, 6), size=3)
    assert "4×2×3×3×6 reduce add" in kernel_names(model, driver)
    np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])


def test_a_relaxed_model_holds_its_activations_as_float16(gpu):
    rng, arenas = np.random.default_rng(0), []
    x = rng.integers(-2, 3, (1, 24, 24, 8)).astype(np.float32)
    weights = [rng.integers(-1, 2, shape) for shape in ((8, 1, 1, 8), (1, 3, 3, 8), (8, 3, 3, 8))]
    for relaxed in (False, True):
        model, bias = nnapy.Model(), np.zeros(8)
        model.relax_computation_float32_to_float16(relaxed)
        first = model.conv_2d(model.input(x.shape), weights[0], bias)
        second = model.depthwise_conv_2d(first, weights[1], bias, padding="same")
        model.output(model.add(model.conv_2d(second, weights[2], bias, padding="same"), first))
        np.testing.assert_array_equal(run(model.finish(), gpu, x), evaluate(model.graph, [x])[0])
        arenas.append(compile_image(specialize(model.graph), gpu.target).arena_bytes)
    assert arenas[1] == arenas[0] // 2


def test_faster_arithmetic_is_used_only_where_allowed(variant):
    driver = variant(dot_product=True, float16=True, matrices=())
    assert "contract float32" in kernel_names(convolution("float32")[0], driver)
    assert "contract float16" in kernel_names(convolution("float32", relaxed=True)[0], driver)
    assert "contract int8" in kernel_names(convolution("uint8")[0], driver)


@pytest.mark.falls_back
def test_arithmetic_that_fails_its_check_goes_unused(variant, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        "nnapy.drivers.vulkan.shaders.registers.RegisterSums._products", products_without_bytes()
    )
    driver, (model, x) = variant(dot_product=True), convolution("int8")
    np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])
    assert "contract int32" in kernel_names(model, driver)
    assert "failed a check of its int8 products" in caplog.text


def products_without_bytes():
    from nnapy.drivers.vulkan.shaders.registers import RegisterSums

    right = RegisterSums._products
    return lambda self, x, ws, total: total if self._tile.arithmetic == "int8" else right(self, x, ws, total)


class PlainAccumulator:
    """What the specification says of the matrix instructions, for subgroups of one thread for each row."""

    def __init__(self, f, shape):
        self.f, self.shape, self.type = f, shape, I32 if shape.arithmetic == "int8" else F32
        f.capabilities -= {Capability.VULKAN_MEMORY_MODEL, Capability.SUBGROUPS}
        self.row = f.built_in(BuiltIn.LOCAL_INDEX) % shape.rows
        self.sums = [Variable(f.constant(self.type, 0)) for _ in range(shape.columns)]

    def load(self, use, array, start, pitch):
        per_item = array.element.nbytes // (1 if self.type is I32 else 2)

        def element(line, depth):
            item, within = array[start + line * pitch + depth // per_item], depth % per_item
            lane = item.lane(0)
            for other in range(1, item.type.lanes):
                lane = item.lane(other).where((within // (per_item // item.type.lanes)).equals(other), lane)
            if self.type is I32:
                return (lane >> (within % 4 * 8).to(I32)) << 24 >> 24
            pair = self.f.pure("Bitcast", F16.times(2), lane.id).to(F32)
            return pair.lane(0).where((within % 2).equals(0), pair.lane(1))

        return element

    def add(self, left, right):
        with self.f.loop(self.shape.depth) as depth:
            x = left(self.row, depth)
            for column, total in enumerate(self.sums):
                total.set(total.get() + x * right(column, depth))

    def store(self, array, start, pitch):
        for quad in range(self.shape.columns // 4):
            array[start + self.row * pitch + quad] = self.f.vector(
                [s.get() for s in self.sums[4 * quad :][:4]]
            )


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_the_tiling_for_cooperative_matrices(variant, monkeypatch, dtype):
    shader, subgroup = matrices.Shader, 16
    real = shader.built_in

    def built_in(f, which, *type):
        if which is BuiltIn.SUBGROUP_ID:
            return f.thread // subgroup
        if which is BuiltIn.LOCAL_INDEX:
            f.thread = getattr(f, "thread", None) or real(f, which)
            return f.thread
        return real(f, which, *type)

    monkeypatch.setattr(shader, "built_in", built_in)
    monkeypatch.setattr(matrices, "Accumulator", PlainAccumulator)
    driver = variant()
    driver.target = driver.verified_target = driver.target._replace(
        dot_product=True, matrices=SHAPES, subgroup=subgroup
    )
    model, x = convolution(dtype, relaxed=True)
    assert "matrices" in kernel_names(model, driver)
    np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])

    def reaching_furthest(target, arithmetic, problem):
        (shape,) = (each for each in SHAPES if each.arithmetic == arithmetic)
        tiles = tiling.candidates(target, arithmetic, shape, problem)
        return max(tiles, key=lambda tile: (tile.depth, tile.columns))

    monkeypatch.setattr(tiling, "choose", reaching_furthest)
    model, x = matrix_product(dtype.removeprefix("u"), 17, 130, 19, relaxed=True)
    np.testing.assert_array_equal(run(model, driver, x), evaluate(model.graph, [x])[0])


def validation_errors(spirv):
    try:
        return subprocess.run(
            ["spirv-val", "--target-env", "vulkan1.2", "-"], input=spirv, capture_output=True
        ).stderr
    except FileNotFoundError:
        pytest.skip("needs spirv-val")


@pytest.mark.parametrize("shapes", [(), SHAPES], ids=["registers", "matrices"])
def test_shaders_for_other_devices_are_valid(shapes):
    for dtype, busy in itertools.product(("float32", "uint8"), (1, 1 << 20)):
        target = Target(
            256, 49152, bindings=8, busy_threads=busy, float16=True, dot_product=True, matrices=shapes
        )
        codes = compile_image(specialize(convolution(dtype, relaxed=True)[0].graph), target).codes
        assert any(code.needs_full_subgroups for code in codes) == bool(shapes)
        errors = b"".join(validation_errors(code.spirv) for code in codes)
        if f"Invalid capability operand: {Capability.COOPERATIVE_MATRIX}".encode() in errors:
            pytest.skip("needs a spirv-val that knows SPV_KHR_cooperative_matrix, as 2023.1 does not")
        assert not errors


def test_a_formula_of_more_tensors_than_a_shader_can_bind(variant):
    model = nnapy.Model()
    total, *others = [model.input([8]) for _ in range(12)]
    for other in others:
        total = model.add(total, other)
    model.output(total)
    inputs = np.arange(96, dtype=np.float32).reshape(12, 8)
    np.testing.assert_array_equal(run(model.finish(), variant(bindings=5), *inputs), inputs.sum(0))


def test_float16_is_rounded_to_nearest_even(gpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate(
        [halves, ties, -np.nextafter(ties, 0), np.float32([65519, 65520, -1e30, np.inf, np.nan])]
    )
    model = nnapy.Model()
    model.output(model.cast(model.input(x.shape), output_type=np.float16))
    np.testing.assert_array_equal(run(model.finish(), gpu, x), evaluate(model.graph, [x])[0])


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "logistic", "relu", "floor", "sin"])
def test_extreme_values(gpu, name):
    x = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e10, 1e30, -1e30, 1e-30, 88, -80, 1, -1])
    model = nnapy.Model()
    model.output(getattr(model, name)(model.input(x.shape)))
    np.testing.assert_allclose(run(model.finish(), gpu, x), evaluate(model.graph, [x])[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1_000_003,), 0), ((3, 4099), 1), ((4099, 12), 0), ((17, 5), 0)]
)
def test_long_sums(gpu, shape, axis):
    x = np.random.default_rng(0).integers(0, 4, shape).astype(np.float32)
    model = nnapy.Model()
    model.output(model.reduce_sum(model.input(shape), axes=[axis], keep_dims=True))
    np.testing.assert_array_equal(run(model.finish(), gpu, x), x.sum(axis, keepdims=True))


@pytest.mark.parametrize("units", [-3, 0, 3])
def test_quotients_and_roots_are_rounded_to_nearest_on_any_device(gpu, monkeypatch, tmp_path, units):
    real = Builder.apply

    def sloppy(f, op, x, *others):
        """As far out as Vulkan allows."""
        result = real(f, op, x, *others)
        return result * (1 + units * 2**-23) if op in ("div", "sqrt") and x.type.kind == "f" else result

    monkeypatch.setattr(Builder, "apply", sloppy)
    monkeypatch.setattr(Builder, "multiply_add", lambda f, x, y, total: x * y + total)
    rng, model = np.random.default_rng(0), nnapy.Model()
    whole = rng.integers(1, 4000, (2, 50_000)).astype(np.float32)
    spread = rng.uniform(-1, 1, whole.shape) * 2.0 ** rng.integers(-40, 40, whole.shape)
    edges = [[1169, 3e38, 3e-38, 0, 1, np.inf, np.nan, 3e38], [167, 3e38, 3e-38, 1, 0, 2, 1, 1e-3]]
    x, y = np.hstack([edges, [whole[0] * whole[1], whole[1]], [whole[0] ** 2, whole[1]], spread], dtype="f4")
    a, b = model.input(x.shape), model.input(y.shape)
    for result in (model.div(a, b), model.div(model.constant(np.float32([1169])), b), model.sqrt(a)):
        model.output(result)
    results = nnapy.Compilation(model.finish(), [gpu], cache_dir=tmp_path).run([x, y])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [x / y, np.float32(1169) / y, np.sqrt(x)])


@pytest.mark.parametrize("lacking", ["int64", "float64"])
def test_what_is_claimed_needs_no_type_that_the_device_lacks(shared, variant, lacking):
    driver, rng = variant(**{lacking: False}), random.Random(0)
    names = ("lstm", "local_response", "pow", "sin", "mean", "reduce_sum", "softmax", "gather")
    files = [path for path in case_files(shared / "conformance") if any(n in path.name for n in names)]
    outcomes = [run_case(rng.choice(list(load_cases(path))), driver, caching=False) for path in files[::2]]
    assert not [reason for status, reason in outcomes if status == "failed"]
    assert any(f"needs {lacking}" in reason for _, reason in outcomes)
    assert sum(status == "passed" for status, _ in outcomes) > len(outcomes) / 3


@pytest.mark.parametrize(("bindings", "dispatches"), [(32, 3), (5, 8)])
def test_the_pieces_of_a_tensor_share_dispatches(variant, bindings, dispatches):
    model, rng = nnapy.Model(), np.random.default_rng(0)
    inputs = [rng.uniform(-1, 1, (3, rng.integers(1, 40))).astype(np.float32) for _ in range(20)]
    model.output(model.concatenation(*(model.exp(model.input(x.shape)) for x in inputs), axis=1))
    driver = variant(bindings=bindings)
    assert kernel_names(model.finish(), driver).count("elementwise") <= dispatches
    np.testing.assert_allclose(run(model, driver, *inputs), np.exp(np.hstack(inputs)), rtol=1e-6)
