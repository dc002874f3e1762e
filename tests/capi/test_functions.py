"""The C functions, called through the headers in this process."""

import errno
import json
import os
import random
from functools import partial

import numpy as np
import pytest
from support.capi import CModel

import nnapy
from nnapy import OperandType, OperationCode, ResultCode
from nnapy.capi import handles
from nnapy.drivers.cpu.model import CpuModel
from nnapy.hal import SharedMemory
from nnapy.ops.extension import Extension, ExtensionType
from nnapy.testing import conformance
from nnapy.testing.conformance.cases import with_unknown_output_dimensions

FLOATS = OperandType.TENSOR_FLOAT32
X = np.arange(6, dtype=np.float32)
CPU = "nnapy-cpu"


def negation(client, shape=(2, 3), output_shape=(2, 3)):
    model = CModel(client)
    operands = [model.add_operand(FLOATS, shape)], [model.add_operand(FLOATS, output_shape)]
    model.add_operation(OperationCode.NEG, *operands)
    model.identify_inputs_and_outputs(*operands)
    return model.finish()


@pytest.fixture
def compilation(client):
    return client.compile(negation(client), CPU)


def test_the_headers_and_the_library_have_androids_names_and_numbers(client, prefix, shared):
    api = json.loads((shared / "conformance" / "api.json").read_text())
    for name, members in api["enums"].items():
        assert client.ffi.typeof(name).relements == members
    assert {name: getattr(client.lib, name) for name in api["constants"]} == api["constants"]
    declared = {name for name in dir(client.lib) if name.startswith("ANeuralNetworks")}
    assert declared == {function["name"] for function in api["functions"]}
    for function in api["functions"]:
        assert getattr(client.lib, function["name"])
        assert f" {function['name']}(" in (prefix / "include" / "android" / function["header"]).read_text()


def test_null_pointers_are_refused_and_freeing_null_does_nothing(client, capfd):
    for name in (name for name in dir(client.lib) if name.startswith("ANeuralNetworks")):
        kind = client.ffi.typeof(function := getattr(client.lib, name))
        nulls = [client.null if parameter.kind == "pointer" else 0 for parameter in kind.args]
        if name.endswith("_free"):
            function(*nulls)
            assert not capfd.readouterr().err
        elif nulls:
            assert function(*nulls) == ResultCode.UNEXPECTED_NULL
            assert capfd.readouterr().err.startswith(f"nnapy: {name}: UNEXPECTED_NULL: ")


def test_stale_and_mistyped_handles_are_errors(client, compilation, capfd):
    with pytest.raises(nnapy.BadData):
        client.call("Model_finish", client.ffi.cast("void*", compilation))
    client.call("Compilation_free", compilation)
    client.call("Compilation_free", compilation)
    place = client.ffi.new("ANeuralNetworksExecution**", client.ffi.cast("void*", 1))
    assert client.function("Execution_create")(compilation, place) == ResultCode.BAD_DATA
    assert place[0] == client.null
    assert capfd.readouterr().err.count("or it has been freed") == 3


@pytest.mark.parametrize(("rank", "dimensions"), [(1, None), (0, [1])])
def test_a_types_pointer_must_agree_with_its_rank(client, rank, dimensions):
    array = client.ffi.new("uint32_t[]", dimensions) if dimensions else client.null
    with pytest.raises(nnapy.BadData):
        client.call("Model_addOperand", CModel(client).handle, [[FLOATS, rank, array, 0, 0]])


@pytest.mark.parametrize("length", [0, 23, 2**32, 2**63, 2**64 - 1])
@pytest.mark.parametrize("name", ["Execution_setInput", "Execution_setOutput"])
def test_a_wrong_length_is_bad_data(client, compilation, name, length):
    execution = client.get("Execution_create", compilation)
    with pytest.raises(nnapy.BadData):
        client.call(name, execution, 0, client.null, client.buffer(X)[0], length)


@pytest.mark.parametrize(
    ("raised", "code"),
    [
        (KeyError("odd"), ResultCode.OP_FAILED),
        (SystemExit(3), ResultCode.OP_FAILED),
        (MemoryError(), ResultCode.OUT_OF_MEMORY),
    ],
)
def test_no_exception_crosses_the_boundary(client, monkeypatch, capfd, raised, code):
    def fail():
        raise raised

    monkeypatch.setattr(nnapy.device(CPU), "wait", fail)
    assert client.function("Device_wait")(client.devices()[CPU]) == code
    assert type(raised).__name__ in capfd.readouterr().err


def test_devices(client):
    assert client.devices() == client.devices()
    for driver, (name, device) in zip(nnapy.devices(), client.devices().items(), strict=True):
        assert (name, client.get("Device_getType", device)) == (driver.name, driver.type)
        assert client.ffi.string(client.get("Device_getVersion", device)).decode() == driver.version
        assert client.get("Device_getFeatureLevel", device) == driver.feature_level
    with pytest.raises(nnapy.BadData):
        client.get("_getDevice", len(nnapy.devices()))


def test_extensions(client, monkeypatch):
    name, device = b"com.example.wide", client.devices()[CPU]
    assert not client.get("Device_getExtensionSupport", device, name)
    monkeypatch.setattr(
        nnapy.device(CPU), "extensions", [Extension(name.decode(), {7: ExtensionType(True, 8)})]
    )
    assert client.get("Device_getExtensionSupport", device, name)
    model = CModel(client)
    wide = client.get("Model_getExtensionOperandType", model.handle, name, 7)
    operands = [model.add_operand(wide, [2])], [model.add_operand(wide, [2])]
    client.call("Model_setOperandExtensionData", model.handle, 0, b"abc", 3)
    model.add_operation(client.get("Model_getExtensionOperationType", model.handle, name, 1), *operands)
    model.identify_inputs_and_outputs(*operands)
    compilation = client.get("Compilation_createForDevices", model.finish().handle, [device], 1)
    assert not client.get("Model_getSupportedOperationsForDevices", model.handle, [device], 1)
    client.call("Compilation_addExtensionAttribute", compilation, name, 1, client.null, 0)
    with pytest.raises(nnapy.BadData):
        client.call("Compilation_addExtensionAttribute", compilation, name, 1, b"again", 5)


def test_outputs_of_unknown_shape_are_measured_and_compiled_once(client, monkeypatch):
    prepared = []
    prepare = CpuModel.__init__
    monkeypatch.setattr(
        CpuModel, "__init__", lambda self, *rest: prepared.append(self) or prepare(self, *rest)
    )
    compilation = client.compile(negation(client, (0, 3), ()), CPU)
    for rows in (2, 1, 2, 1, 2):
        result, dimensions = np.zeros(6, np.float32), client.ffi.new("uint32_t[]", [rows, 3])
        execution = client.execution(compilation, [], [result])
        declared = [[FLOATS, 2, dimensions, 0, 0]]
        client.call("Execution_setInput", execution, 0, declared, *client.buffer(X[: rows * 3]))
        client.call("Execution_compute", execution)
        assert client.output_shape(execution, 0) == (rows, 3)
        np.testing.assert_array_equal(result[: rows * 3], -X[: rows * 3])
    assert [model._specialised.cache_info().misses for model in prepared] == [1]


def test_a_short_output_still_tells_its_shape(client):
    result = np.zeros(5, np.float32)
    execution = client.execution(client.compile(negation(client, output_shape=()), CPU), [X], [result])
    rank, dimensions = client.ffi.new("uint32_t*"), client.ffi.new("uint32_t[2]")
    codes = {
        client.function("Execution_compute")(execution),
        client.function("Execution_getOutputOperandRank")(execution, 0, rank),
        client.function("Execution_getOutputOperandDimensions")(execution, 0, dimensions),
    }
    assert (codes, rank[0], list(dimensions)) == ({ResultCode.OUTPUT_INSUFFICIENT_SIZE}, 2, [2, 3])


def test_times_are_nanoseconds(client, compilation):
    result = np.zeros_like(X)
    timed, late = (client.execution(compilation, [X], [result]) for _ in range(2))
    client.call("Execution_setMeasureTiming", timed, True)
    client.call("Execution_setTimeout", timed, 2**64 - 1)
    client.call("Execution_compute", timed)
    assert 100 < client.get("Execution_getDuration", timed, nnapy.Duration.IN_DRIVER) < 2**63
    client.call("Execution_setTimeout", late, 1)
    with pytest.raises(TimeoutError):
        client.call("Execution_compute", late)


def test_the_number_of_threads_comes_from_the_environment(client, monkeypatch, capfd):
    monkeypatch.setenv("NNAPY_THREADS", "2")
    handle = client.get("Compilation_create", negation(client).handle)
    assert handles.COMPILATIONS[int(client.ffi.cast("uintptr_t", handle))]._options.threads == 2
    monkeypatch.setenv("NNAPY_THREADS", "many")
    with pytest.raises(nnapy.BadData):
        client.get("Compilation_create", negation(client).handle)
    assert "NNAPY_THREADS must be a number of threads, not 'many'" in capfd.readouterr().err


def test_a_hardware_buffer_lives_while_anything_refers_to_it(client, compilation):
    ffi, lib, usage = client.ffi, client.lib, nnapy.Usage.CPU_READ_OFTEN | nnapy.Usage.CPU_WRITE_OFTEN
    asked = ffi.new("AHardwareBuffer_Desc*", [X.nbytes, 1, 1, lib.AHARDWAREBUFFER_FORMAT_BLOB, usage])
    place, address, told = ffi.new("AHardwareBuffer**"), ffi.new("void**"), ffi.new("AHardwareBuffer_Desc*")
    assert lib.AHardwareBuffer_allocate(asked, place) == 0
    buffer = place[0]
    lib.AHardwareBuffer_acquire(buffer)
    lib.AHardwareBuffer_release(buffer)
    lib.AHardwareBuffer_describe(buffer, told)
    assert (told.width, told.stride, told.format, told.usage) == (X.nbytes, X.nbytes, asked.format, usage)

    fence = os.eventfd(1)
    assert lib.AHardwareBuffer_lock(buffer, usage, fence, client.null, address) == 0
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(fence)
    ffi.memmove(address[0], X, X.nbytes)
    fence = ffi.new("int32_t*")
    assert lib.AHardwareBuffer_unlock(buffer, fence) == 0
    assert (fence[0], lib.AHardwareBuffer_unlock(buffer, client.null)) == (-1, -errno.EINVAL)

    memory, result = client.get("Memory_createFromAHardwareBuffer", buffer), np.zeros_like(X)
    lib.AHardwareBuffer_release(buffer)
    assert lib.AHardwareBuffer_lock(buffer, usage, -1, client.null, address) == -errno.EINVAL
    execution = client.execution(compilation, [], [result])
    client.call("Execution_setInputFromMemory", execution, 0, client.null, memory, 0, X.nbytes)
    client.call("Execution_compute", execution)
    np.testing.assert_array_equal(result, -X)


def test_shared_memory_needs_a_size(client):
    assert client.lib.ASharedMemory_create(client.null, 0) == -1
    assert client.lib.ASharedMemory_getSize(-1) == 0


def test_opaque_memory_is_copied_out(client, compilation):
    description = client.get("MemoryDesc_create")
    client.call("MemoryDesc_addOutputRole", description, compilation, 0, 1.0)
    client.call("MemoryDesc_setDimensions", description, 2, [0, 3])
    client.call("MemoryDesc_finish", description)
    opaque, shared = client.get("Memory_createFromDesc", description), SharedMemory.allocate(X.nbytes)
    execution = client.execution(compilation, [X], [])
    client.call("Execution_setOutputFromMemory", execution, 0, client.null, opaque, 0, 0)
    client.call("Execution_compute", execution)
    client.call("Memory_copy", opaque, client.get("Memory_createFromFd", X.nbytes, shared.prot, shared.fd, 0))
    np.testing.assert_array_equal(shared.array.view(np.float32), -X)


def memory_holding(client, data):
    shared = SharedMemory.allocate(len(data))
    shared.write(data)
    return client.get("Memory_createFromFd", len(data), shared.prot, shared.fd, 0)


def computations(client, case, declared, device):
    model = conformance.build_model(declared, partial(CModel, client), partial(memory_holding, client))
    supported = client.ffi.new("bool[]", len(case.main.operations))
    client.call(
        "Model_getSupportedOperationsForDevices", model.handle, [client.devices()[device]], 1, supported
    )
    compilation = client.compile(model, device if all(supported) else "nnapi-reference")
    outputs = [bytearray(b"\xff" * max(len(operand.data), 1)) for operand in case.outputs]
    execution = client.execution(compilation, [operand.data or None for operand in case.inputs], outputs)
    if case.expect_failure:
        client.call("Execution_setLoopTimeout", execution, 50_000_000)
    client.call("Execution_compute", execution)
    yield [
        conformance.Result(client.output_shape(execution, i), bytes(data)) for i, data in enumerate(outputs)
    ]


@pytest.mark.parametrize(("device", "count"), [("nnapi-reference", 1000), (CPU, 40)])
def test_a_share_of_the_conformance_cases(client, shared, device, count):
    """One case from each of `count` files, and again with outputs of unknown shape where that applies."""
    chance, files = random.Random(7), conformance.case_files(shared / "conformance")
    failures = {}
    for path in chance.sample(files, min(count, len(files))):
        case = chance.choice(list(conformance.load_cases(path)))
        is_dynamic = conformance.MODES["dynamic-output-shape"].applies(case)
        for declared in [case, *[with_unknown_output_dimensions(case)] * is_dynamic]:
            outcome = conformance.judge(case, partial(computations, client, case, declared, device))
            if outcome.status != "passed":
                failures[case.name] = outcome.reason
    assert not failures
