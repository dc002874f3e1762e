"""NnApiDelegate, in our Interpreter and in LiteRT's."""

import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from support.tflite import models as models
from support.tflite.cases import CASES
from support.tflite.forms import build
from support.tflite.oracle import OPTIMIZED, XNNPACK, assert_agree
from support.tflite.writer import Net, write

import nnapy
from nnapy.drivers.reference import ReferenceDriver
from nnapy.graph import BadData, BadState, OpFailed, Preference, Priority, ResultCode
from nnapy.hal import PreparedModel
from nnapy.tflite import Interpreter, NnApiDelegate, load_delegate
from nnapy.tflite.delegate.litert import abi, host
from nnapy.tflite.delegate.litert.context import Context

REFERENCE = "nnapi-reference"
X = models.noise((1, 8, 8, 3))
both_hosts = pytest.mark.parametrize("kind", [Interpreter, litert.Interpreter], ids=["ours", "litert"])


class Adder(ReferenceDriver):
    """An accelerator for ADD alone, which notes what it is given and fails on request."""

    name = "adder"

    def __init__(self):
        self.graphs, self.options, self.failure = [], [], None

    def supports(self, graph):
        return [None if operation.op.name == "ADD" else "it only adds" for operation in graph.operations]

    def prepare(self, graph, options):
        self.check()
        self.graphs.append(graph)
        self.options.append(options)
        return Checked(super().prepare(graph, options), self.check)

    def check(self):
        if self.failure:
            raise self.failure


class Checked(PreparedModel):
    def __init__(self, prepared, check):
        self.prepared, self.check = prepared, check

    def run(self, inputs, deadline=None):
        self.check()
        return self.prepared.run(inputs, deadline)


@pytest.fixture
def adder(monkeypatch):
    driver, device = Adder(), nnapy.runtime.device
    monkeypatch.setattr(nnapy.runtime, "device", lambda name: driver if name == "adder" else device(name))
    return driver


def hosted(kind, content, delegate, resolver=OPTIMIZED):
    return kind(
        model_content=content, experimental_delegates=[delegate], experimental_op_resolver_type=resolver
    )


def partitions(interpreter):
    return [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE")


def chain(*runs):
    """Runs of so many ADDs, each followed by a MUL."""
    net = Net()
    x = y = net.input([4])
    for length in runs:
        for name in ["ADD"] * length + ["MUL"]:
            y = net.op(name, [y, x], net.tensor([4]))
    net.outputs = [y]
    return write(net)


@both_hosts
@pytest.mark.parametrize("resolver", [OPTIMIZED, XNNPACK], ids=["alone", "beside XNNPACK"])
@pytest.mark.parametrize("allow_fp16", [False, True])
def test_add_resized(shared, kind, resolver, allow_fp16):
    with NnApiDelegate(allow_fp16=allow_fp16) as delegate:
        interpreter = hosted(kind, (shared / "models/add.tflite").read_bytes(), delegate, resolver)
        (result,) = models.run(interpreter, np.tile(np.float32([1.23, 6.54, 7.81]), (2, 8, 8, 1)))
        expected = np.tile(np.float32([3.69, 19.62, 23.43]), (2, 8, 8, 1))
        np.testing.assert_allclose(result, expected, rtol=2e-3 if allow_fp16 else 1e-6)
        assert partitions(interpreter) == (kind is litert.Interpreter)
        assert delegate.handle and delegate.errno == 0 and not delegate.has_errors


@both_hosts
def test_any_use_after_close_is_an_error(kind):
    delegate = NnApiDelegate()
    interpreter = hosted(kind, models.triple(), delegate)
    models.run(interpreter, X)
    delegate.close()
    delegate.close()
    for name in ("errno", "has_errors", "handle"):
        with pytest.raises(BadState, match="closed"):
            getattr(delegate, name)
    for use in (interpreter.invoke, delegate.__enter__, lambda: hosted(kind, models.triple(), delegate)):
        with pytest.raises(RuntimeError, match="closed"):
            use()


@both_hosts
@pytest.mark.parametrize("when", ["compiling", "running"])
def test_a_failed_call_sets_errno(kind, when, adder):
    delegate = NnApiDelegate(accelerator_name="adder")
    interpreter = hosted(kind, models.triple(), delegate)
    if when == "running":
        models.run(interpreter, X)
    assert not delegate.has_errors
    adder.failure = nnapy.Error.of(ResultCode.RESOURCE_EXHAUSTED_TRANSIENT, "too hot %s")
    with pytest.raises(RuntimeError, match="too hot %s"):
        models.run(interpreter, X)
    assert delegate.has_errors and delegate.errno == ResultCode.RESOURCE_EXHAUSTED_TRANSIENT
    adder.failure = None
    np.testing.assert_allclose(models.run(interpreter, X)[0], 3 * X, rtol=1e-6)


@both_hosts
@pytest.mark.parametrize("option", ["compilation_timeout", "execution_timeout"])
def test_timeouts(kind, option):
    delegate = NnApiDelegate(accelerator_name=REFERENCE, **{option: 1e-9})
    with pytest.raises(RuntimeError):
        models.run(hosted(kind, models.triple(), delegate), X)
    assert delegate.errno.name.startswith("MISSED_DEADLINE")
    patient = NnApiDelegate(accelerator_name=REFERENCE, **{option: 600})
    np.testing.assert_allclose(models.run(hosted(kind, models.triple(), patient), X)[0], 3 * X, rtol=1e-6)


@both_hosts
def test_timeouts_hold_when_only_a_part_is_delegated(kind, adder):
    delegate = NnApiDelegate(accelerator_name="adder", compilation_timeout=600, execution_timeout=600)
    assert models.run(hosted(kind, chain(1), delegate), np.float32([1, 2, 3, 4]))[0].tolist() == [
        2,
        8,
        18,
        32,
    ]


@both_hosts
@pytest.mark.parametrize(("limit", "sizes"), [(3, [2, 3, 4]), (1, [4]), (0, [1, 2, 3, 4])])
def test_the_largest_partitions_are_delegated(kind, limit, sizes, adder):
    content, x = chain(2, 1, 4, 3), models.noise(4)
    delegate = NnApiDelegate(accelerator_name="adder", max_delegated_partitions=limit)
    expected = models.run(litert.Interpreter(model_content=content), x)
    assert_agree(models.run(hosted(kind, content, delegate, XNNPACK), x), expected)
    assert sorted(len(graph.operations) for graph in adder.graphs) == sizes


@both_hosts
def test_options_reach_the_driver(kind, adder, tmp_path):
    options = {"accelerator_name": "adder", "execution_preference": "low_power", "execution_priority": 110}
    options |= {"allow_fp16": "true", "cache_dir": tmp_path, "model_token": "mine"}
    delegate = load_delegate("libnnapi_delegate.so", options)
    models.run(kind(model_content=models.triple(), experimental_delegates=[delegate], num_threads=2), X)
    (given,), (graph,) = adder.options, adder.graphs
    assert (given.preference, given.priority, given.threads) == (Preference.LOW_POWER, Priority.HIGH, 2)
    assert given.cache_dir.is_relative_to(tmp_path) and graph.relaxed


def test_bad_options():
    with pytest.raises(nnapy.UnavailableDevice, match="no-such-device"):
        NnApiDelegate(accelerator_name="no-such-device")
    for options in ({"execution_preference": 7}, {"max_delegated_partitions": -1}, {"loop_timeout": -1}):
        with pytest.raises(BadData):
            NnApiDelegate(**options)
    with pytest.raises(BadData, match="only an NnApiDelegate"):
        hosted(Interpreter, models.triple(), object())
    for kind in (ValueError, OSError):
        with pytest.raises(kind, match="libedgetpu"):
            load_delegate("libedgetpu.so.1")


@pytest.mark.parametrize("use_nnapi_cpu", [False, True])
def test_the_reference_is_used_only_on_request(use_nnapi_cpu):
    net = Net()
    shapes = [net.input([2], "int32"), net.input([3], "int32")]
    net.outputs = [net.op("BROADCAST_ARGS", shapes, net.tensor([3], "int32"))]
    interpreter = hosted(litert.Interpreter, write(net), NnApiDelegate(use_nnapi_cpu=use_nnapi_cpu))
    assert models.run(interpreter, np.int32([3, 1]), np.int32([2, 1, 4]))[0].tolist() == [2, 3, 4]
    assert partitions(interpreter) == use_nnapi_cpu


@pytest.mark.parametrize("resolver", [OPTIMIZED, XNNPACK])
@pytest.mark.parametrize(
    ("content", "shapes"),
    [
        (chain(2, 1), [(4,), (3, 4), (4,), (0, 4), (900, 4)]),
        (models.positives(), [(6,), (6,), (40,), (1,)]),
        (models.recurrent(), [(1, 3)] * 4),
        (models.triple(()), [()]),
        (models.doubling(), [(4,), (4,), (9,)]),
        (models.halved_weights(), [(4,), (2, 4)]),
        (models.accumulator(), [(1,), (1,)]),
    ],
    ids=["resized", "data-dependent", "stateful", "scalar", "loop", "float16 weights", "resource"],
)
@pytest.mark.parametrize("device", ["adder", REFERENCE])
def test_litert_gives_the_same_answers_with_it(content, shapes, device, resolver, adder):
    plain = litert.Interpreter(model_content=content, experimental_op_resolver_type=OPTIMIZED)
    delegated = hosted(litert.Interpreter, content, NnApiDelegate(accelerator_name=device), resolver)
    for seed, shape in enumerate(shapes * 2):
        x = models.noise(shape, seed=seed)
        assert_agree(models.run(delegated, x), models.run(plain, x))
        if seed == len(shapes):
            delegated.reset_all_variables()
            plain.reset_all_variables()


def test_the_options_of_every_operator_are_read_from_litert():
    left = set()
    for case in CASES:
        net, inputs = build(case, case.forms[0])
        content = write(net)
        delegated = hosted(litert.Interpreter, content, NnApiDelegate(accelerator_name=REFERENCE))
        if not partitions(delegated):
            left.add(case.name)
        elif not case.name.startswith(("RANDOM", "MULTINOMIAL")):
            ours = hosted(Interpreter, content, NnApiDelegate(accelerator_name=REFERENCE))
            assert_agree(models.run(delegated, *inputs), models.run(ours, *inputs))
    assert left <= {"BUCKETIZE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}


@pytest.mark.parametrize("name", ["mobilenet_v2_1.0_224_quant", "face_detection_full_range_sparse"])
def test_a_whole_network_is_one_partition(shared, name):
    content = (shared / f"models/{name}.tflite").read_bytes()
    delegated = hosted(litert.Interpreter, content, NnApiDelegate(), XNNPACK)
    (detail,) = delegated.get_input_details()
    x = models.noise(detail["shape"], detail["dtype"])
    assert_agree(models.run(delegated, x), models.run(Interpreter(model_content=content), x))
    assert partitions(delegated) == 1


def test_litert_frees_the_kernels_and_may_outlive_the_delegate():
    gc.collect()
    before, delegates = len(host._kernels), [NnApiDelegate()]
    interpreter = litert.Interpreter(model_content=models.triple(), experimental_delegates=delegates)
    delegates.clear()
    gc.collect()
    np.testing.assert_allclose(models.run(interpreter, X)[0], 3 * X, rtol=1e-6)
    assert len(host._kernels) == before + 1
    del interpreter
    assert len(host._kernels) == before


def test_python_exits_cleanly_while_litert_holds_kernels(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(models.triple())
    program = f"""
import builtins, sys
from ai_edge_litert.interpreter import Interpreter
from nnapy.tflite import NnApiDelegate
it = Interpreter(sys.argv[1], experimental_delegates=[NnApiDelegate(accelerator_name={REFERENCE!r})])
it.allocate_tensors()
it.invoke()
builtins.kept = it.cycle = it
"""
    finished = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert finished.returncode == 0 and "Exception" not in finished.stderr


@pytest.mark.parametrize("extra", [0, 8, 16, 40])
def test_tensors_of_another_size_are_refused(extra):
    dims = abi.int_array([2, 3])
    tensor = abi.TfLiteTensor(
        type=1, dims=ctypes.addressof(dims), allocation_type=abi.ARENA, bytes=24, buffer_handle=-1
    )
    tensors = ctypes.create_string_buffer((bytes(tensor) + bytes(extra)) * 3)
    native = abi.TfLiteContext(tensor_count=3, tensors=ctypes.cast(tensors, ctypes.POINTER(abi.TfLiteTensor)))
    context = Context(ctypes.addressof(native))
    if extra:
        with pytest.raises(OpFailed, match="TfLiteTensor has an unknown layout"):
            context.check_layout()
    else:
        context.check_layout()
        assert ctypes.sizeof(tensor) == 112
