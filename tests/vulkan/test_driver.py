"""Discovery, memory, caching and failures."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

import nnapy
from nnapy.hal import PrepareOptions
from nnapy.hal.memory import aligned_bytes
from nnapy.tflite import NnApiDelegate

LENGTH = 8192
# Enough runs for bound arrays to be imported.
MANY_RUNS = 8
X = np.arange(LENGTH, dtype=np.float32)


def doubler(shape=(LENGTH,)):
    model = nnapy.Model()
    x = model.input(shape)
    model.output(model.add(x, x))
    return model.finish()


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def allocations(gpu, monkeypatch):
    """The name of the use, and the size, of each allocation from now on."""
    kind, made = type(gpu.device), []
    real = kind.allocate
    monkeypatch.setattr(
        kind, "allocate", lambda self, n, use: made.append((use.name, n)) or real(self, n, use)
    )
    return made


def test_the_validation_layer_is_watching(gpu, capfd):
    import vulkan

    # An empty buffer is not allowed.
    buffer = vulkan.vkCreateBuffer(gpu.device.handle, vulkan.VkBufferCreateInfo(usage=1), None)
    vulkan.vkDestroyBuffer(gpu.device.handle, buffer, None)
    assert "Validation Error" in "".join(capfd.readouterr())


def test_only_suitable_cooperative_matrices_are_taken(gpu, monkeypatch):
    import vulkan as vk

    half, single, byte, word = (
        getattr(vk, f"VK_COMPONENT_TYPE_{n}_KHR") for n in ("FLOAT16", "FLOAT32", "SINT8", "SINT32")
    )
    offers = [
        (16, half, single, 0),
        (16, half, half, 0),
        (8, half, single, 0),
        (20, half, single, 0),
        (32, byte, word, 1),
        (32, byte, word, 0),
    ]

    @vk.ffi.callback("PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    def query(_, count, shapes):
        count[0] = len(offers)
        for n, (depth, factor, total, saturates) in enumerate(offers if shapes else []):
            assert shapes[n].sType == vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
            fields = 16, 8, depth, factor, factor, total, total, saturates, vk.VK_SCOPE_SUBGROUP_KHR
            shapes[n] = (shapes[n].sType, vk.ffi.NULL, *fields)
        return vk.VK_SUCCESS

    monkeypatch.setattr(gpu.physical, "extensions", {"VK_KHR_cooperative_matrix"})
    library = SimpleNamespace(vkGetInstanceProcAddr=lambda *_: query)
    monkeypatch.setattr(vk, "lib", library)
    assert gpu.physical.target().matrices == (("float16", 16, 8, 16), ("int8", 16, 8, 32))


def test_a_default_compilation_does_not_load_vulkan(gpu):
    assert not gpu.automatic
    code = """
import sys, nnapy
model = nnapy.Model()
model.output(model.floor(model.input([2])))
nnapy.Compilation(model.finish())
print([name for name in sys.modules if "vulkan" in name or "cffi" in name])
"""
    assert python(code) == "['nnapy.drivers.vulkan']\n"


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("sys.modules['vulkan'] = None", "nnapy[vulkan]"), ("", "no Vulkan driver is installed")],
)
def test_the_reason_for_having_no_device(tmp_path, setup, reason):
    code = f"import sys, nnapy\n{setup}\nprint(nnapy.unavailable_drivers()['nnapy-vulkan'])"
    assert reason in python(code, VK_ICD_FILENAMES=str(tmp_path / "none.json"))


@pytest.mark.falls_back
def test_a_forked_child_falls_back():
    code = """
import os, numpy as np, nnapy
model = nnapy.Model()
model.output(model.floor(model.input([2])))
compilation = nnapy.Compilation(model.finish(), ["nnapy-vulkan"], mode="fallback")
compilation.run([np.float32([1.5, 2.5])])
if os.fork() == 0:
    print(compilation.run([np.float32([3.5, 4.5])])[0], compilation.plan.fallbacks)
else:
    os.wait()
"""
    # Validation layer 1.4 hangs a forked child as it exits.
    printed = python(code, VK_INSTANCE_LAYERS="")
    assert "[3. 4.]" in printed
    assert "forked" in printed


@pytest.mark.parametrize("is_unified", [True, False])
@pytest.mark.parametrize("offset", [0, 4, 4096])
def test_shared_memory_is_not_staged(gpu, monkeypatch, allocations, is_unified, offset):
    monkeypatch.setattr(gpu.device, "is_unified", is_unified)
    compilation, (source, result) = (
        nnapy.Compilation(doubler(), [gpu]),
        [nnapy.Memory(offset + X.nbytes + 1) for _ in "io"],
    )
    execution = nnapy.Execution(compilation, reusable=True)
    execution.set_input(0, source, offset=offset)
    execution.set_output(0, result, offset=offset)
    for shift in range(3):
        source.view(offset, X.nbytes).view(np.float32)[:] = X + shift
        execution.compute()
        np.testing.assert_array_equal(result.view(offset, X.nbytes).view(np.float32), 2 * (X + shift))
    is_direct = is_unified and offset != 4
    assert [use for use, size in allocations if size == X.nbytes] == ([] if is_direct else ["DEVICE"] * 2)


def test_arrays_are_staged_for_a_discrete_gpu(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "is_unified", False)
    np.testing.assert_array_equal(nnapy.Compilation(doubler(), [gpu]).run([X])[0], 2 * X)


@pytest.mark.parametrize("is_unified", [True, False])
@pytest.mark.parametrize("offset", [0, 1, 1000])
def test_bound_arrays_end_up_unstaged(gpu, monkeypatch, is_unified, offset):
    monkeypatch.setattr(gpu.device, "is_unified", is_unified)
    x, room = (aligned_bytes(2 * X.nbytes).view(np.float32) for _ in "io")
    x, y = x[offset:][:LENGTH], room[offset:][:LENGTH]
    run = nnapy.Compilation(doubler(), [gpu]).bind([x], [y])
    for shift in range(MANY_RUNS):
        if shift == MANY_RUNS - 1:
            monkeypatch.delattr("nnapy.drivers.vulkan.executable.Workspace._memory")
        x[:] = X + shift
        run()
        np.testing.assert_array_equal(y, 2 * x)
    assert np.count_nonzero(room) == LENGTH


def test_a_bound_array_that_is_read_only_is_copied(gpu):
    x, y = np.frombuffer(X.tobytes(), np.float32), np.zeros_like(X)
    run = nnapy.Compilation(doubler(), [gpu]).bind([x], [y])
    for _ in range(MANY_RUNS):
        y[:] = 0
        run()
        np.testing.assert_array_equal(y, 2 * X)


def test_bound_arrays_stay_the_parents_after_a_fork():
    code = f"""
import os, numpy as np, nnapy
model = nnapy.Model()
model.output(model.floor(model.input([{LENGTH}])))
x, y = np.zeros((2, {LENGTH}), np.float32)
run = nnapy.Compilation(model.finish(), ["nnapy-vulkan"]).bind([x], [y])
for _ in range({MANY_RUNS}):
    run()
gate, opener = os.pipe()
if os.fork() == 0:
    os.read(gate, 1)
    os._exit(int(x.any() or y.any()))
x[:] = 7.5
run()
os.write(opener, b".")
print(np.unique(y), os.wait()[1])
"""
    assert python(code) == "[7.] 0\n"


def test_a_compilation_does_not_keep_memory_alive(gpu):
    compilation = nnapy.Compilation(doubler(), [gpu])
    for value in range(20):
        buffer, y = nnapy.HardwareBuffer(X.nbytes), np.zeros_like(X)
        buffer.memory.array.view(np.float32)[:] = value
        nnapy.Execution(compilation, [nnapy.Memory.from_hardware_buffer(buffer)], [y]).compute()
        assert (y == 2 * value).all()
    mapping = weakref.ref(buffer.memory)
    del buffer
    gc.collect()
    assert mapping() is None


@pytest.mark.parametrize("shape", [(LENGTH,), (None,)])
def test_one_execution_feeds_the_next_on_the_device(gpu, allocations, shape):
    first, second = (nnapy.Compilation(doubler(shape), [gpu]) for _ in range(2))
    description = nnapy.MemoryDescription()
    description.add_output_role(first, 0)
    description.add_input_role(second, 0)
    description.finish()
    between, y = nnapy.Memory.from_description(description), np.zeros_like(X)
    nnapy.Execution(first, [X], [between]).compute()
    execution = nnapy.Execution(second)
    execution.set_input(0, between, shape=X.shape)
    execution.set_output(0, y)
    execution.compute()
    np.testing.assert_array_equal(y, 4 * X)
    assert [use for use, size in allocations if size == X.nbytes and use != "DEVICE"] == [
        "UPLOAD",
        "DOWNLOAD",
    ]


def test_a_run_is_one_submission_of_recorded_commands(gpu, monkeypatch):
    compilation, submissions = nnapy.Compilation(doubler(), [gpu]), []
    real = gpu.device.submit
    monkeypatch.setattr(
        gpu.device, "submit", lambda info, fence: submissions.append(info) or real(info, fence)
    )
    for _ in range(3):
        compilation.run([X])
    assert submissions == submissions[:1] * 3


def test_threads_share_a_compilation(gpu):
    compilation = nnapy.Compilation(doubler([None]), [gpu])
    inputs = [X[: 100 + n % 3] + n for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(inputs, pool.map(lambda x: compilation.run([x]), inputs), strict=True):
            np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_all_shapes_share_the_weights_until_the_model_is_freed(gpu, monkeypatch, tmp_path, megabytes):
    monkeypatch.setenv("NNAPY_CACHE_MB", megabytes)
    rng, model = np.random.default_rng(0), nnapy.Model()
    weights = rng.integers(-4, 5, (600, 1000)).astype(np.float32)
    model.output(model.fully_connected(model.input([None, 1000]), weights, np.zeros(600)))

    def on_device():
        gc.collect()
        return sum(allocation.nbytes for allocation in gpu.device.constants.all())

    before, compilation = on_device(), nnapy.Compilation(model.finish(), [gpu], cache_dir=tmp_path / "cache")
    for rows in (1, 7, 130):
        x = rng.integers(-4, 5, (rows, 1000)).astype(np.float32)
        np.testing.assert_array_equal(compilation.run([x])[0], x @ weights.T)
    assert weights.nbytes < on_device() - before < 1.1 * weights.nbytes
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.nnapy")) < 1.3 * weights.nbytes
    del compilation
    assert on_device() == before


def test_a_cached_model_is_not_compiled_again(gpu, monkeypatch, tmp_path):
    nnapy.Compilation(doubler(), [gpu], cache_dir=tmp_path)
    monkeypatch.delattr("nnapy.drivers.vulkan.shaders.assemble.compile_image")
    np.testing.assert_array_equal(nnapy.Compilation(doubler(), [gpu], cache_dir=tmp_path).run([X])[0], 2 * X)


@pytest.mark.parametrize(
    ("method", "failure", "error"),
    [
        ("submit", "VkErrorDeviceLost", nnapy.DeadObject),
        ("allocate", "VkErrorOutOfDeviceMemory", nnapy.ResourceExhaustedTransient),
    ],
)
@pytest.mark.falls_back
def test_failures_have_their_status_and_fall_back(gpu, monkeypatch, method, failure, error):
    import vulkan

    def fail(*_):
        raise getattr(vulkan, failure)

    strict, lenient = (nnapy.Compilation(doubler(), [gpu], mode=mode) for mode in ("no-fallback", "fallback"))
    monkeypatch.setattr(gpu.device, method, fail)
    with pytest.raises(error, match="the GPU"):
        strict.run([X])
    np.testing.assert_array_equal(lenient.run([X])[0], 2 * X)
    assert lenient.plan.fallbacks


@pytest.mark.falls_back
def test_what_exceeds_the_device_is_refused(variant):
    small = variant(buffer_bytes=1024, float64=False)
    assert "at most 1024 bytes" in str(nnapy.refusals(doubler(), [small]))
    with pytest.raises(nnapy.ResourceExhaustedPersistent, match="32768 bytes"):
        nnapy.Compilation(doubler([None]), [small]).run([X])
    model = nnapy.Model()
    model.output(model.sin(model.input([2])))
    assert "float64" in str(nnapy.refusals(model.finish(), [small]))


def test_a_bad_index_is_named(gpu):
    model = nnapy.Model()
    model.output(model.gather(model.input([4]), model.input([2], np.int32), axis=0))
    compilation = nnapy.Compilation(model.finish(), [gpu])
    with pytest.raises(nnapy.Error, match="77"):
        compilation.run([X[:4], np.int32([1, 77])])
    assert compilation.run([X[:4], np.int32([1, 3])])[0].tolist() == [1, 3]


def test_each_kernel_is_timed(gpu):
    ((_, kernel, seconds),) = nnapy.Compilation(doubler(), [gpu]).profile([X])
    assert kernel.name == f"elementwise {LENGTH}"
    assert seconds >= 0


@pytest.mark.parametrize(
    ("name", "tolerance"), [("face_detection_short_range", 1e-2), ("mlperf_tiny_kws_int8", 3)]
)
def test_a_published_model_is_one_partition_of_the_delegate(shared, name, tolerance):
    path, delegate = str(shared / "models" / f"{name}.tflite"), NnApiDelegate(accelerator_name="nnapy-vulkan")
    results = []
    for interpreter in (LiteRT(path), LiteRT(path, experimental_delegates=[delegate])):
        interpreter.allocate_tensors()
        (given,), wanted = interpreter.get_input_details(), interpreter.get_output_details()
        x = np.random.default_rng(0).uniform(-1, 1, given["shape"]) * (100 if "int8" in name else 1)
        interpreter.set_tensor(given["index"], x.astype(given["dtype"]))
        interpreter.invoke()
        results.append(
            np.concatenate([interpreter.get_tensor(each["index"]).ravel() for each in wanted], dtype=float)
        )
    assert [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE") == 1
    assert not delegate.has_errors
    np.testing.assert_allclose(*results, atol=tolerance)


def test_a_bound_run_names_a_bad_index_and_the_next_is_right(gpu):
    model = nnapy.Model()
    model.output(model.gather(model.input([LENGTH]), model.input([2], np.int32), axis=0))
    indexes, output = np.int32([3, LENGTH]), np.zeros(2, np.float32)
    run = gpu.prepare(model.finish().graph, PrepareOptions()).bind([X, indexes], [output])
    with pytest.raises(nnapy.BadData, match=f"index {LENGTH} is outside"):
        run()
    indexes[1] = 5
    run()
    assert output.tolist() == [3, 5]
