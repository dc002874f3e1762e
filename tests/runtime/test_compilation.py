import numpy as np
import pytest
from support.fakes import (
    F32,
    REFERENCE,
    Accelerator,
    Requested,
    chain,
    fails,
    floats,
    floor_graph,
    named,
    with_constant,
)

import nnapy
from nnapy import Burst, Compilation, Execution, Preference, Priority
from nnapy.graph import GraphBuilder, Operand
from nnapy.hal import Extension, ExtensionOp
from nnapy.ops.arithmetic import Add, Floor, Neg


def test_set_up_in_steps():
    driver = Accelerator()
    compilation = Compilation(floor_graph(), driver, threads=3, finish=False)
    for early in (Execution, Burst, lambda c: c.plan, lambda c: c.input_alignment(0)):
        with fails("BAD_STATE", "not finished"):
            early(compilation)
    changes = {
        compilation.set_preference: (Preference.LOW_POWER, 3),
        compilation.set_priority: (Priority.HIGH, 101),
        compilation.set_timeout: (60, -1),
    }
    for change, (good, bad) in changes.items():
        change(good)
        with fails("BAD_DATA", str(bad)):
            change(bad)
    compilation.finish()
    assert driver.options[:2] == (Preference.LOW_POWER, Priority.HIGH)
    assert driver.options.threads == 3 and driver.options.deadline
    for change, (good, _) in changes.items():
        with fails("BAD_STATE"):
            change(good)
    with fails("BAD_STATE"):
        compilation.finish()


def test_a_failed_compilation_cannot_be_used_or_finished_again():
    compilation = Compilation(floor_graph(), Accelerator(takes=named()), mode="fallback", finish=False)
    with fails("BAD_DATA", r"no device runs the FLOOR that writes operand 1 .* accelerator: not this one"):
        compilation.finish()
    for misuse in (compilation.finish, lambda: Execution(compilation)):
        with fails("BAD_STATE"):
            misuse()


def test_bad_arguments():
    for devices in ([], [REFERENCE, REFERENCE], [None]):
        with fails("BAD_DATA"):
            Compilation(floor_graph(), devices)
    with fails("UNAVAILABLE_DEVICE", REFERENCE):
        Compilation(floor_graph(), "npu")
    with fails("BAD_STATE"):
        Compilation(nnapy.Model())
    with fails("MISSED_DEADLINE_PERSISTENT"):
        Compilation(floor_graph(), REFERENCE, timeout=1e-9)


def test_a_reused_token_cannot_name_the_cache_file_of_another_model(tmp_path):
    def cache_file(constant, token=bytes(32)):
        driver = Accelerator()
        Compilation(with_constant(Add(), constant), driver, cache_dir=tmp_path, cache_token=token)
        return driver.options.cache_file(".bin")

    assert cache_file(1) == cache_file(1) and cache_file(1).parent == tmp_path
    assert len({cache_file(1), cache_file(2), cache_file(1, b"x" * 32)}) == 3
    assert cache_file(1, None) is None
    with fails("BAD_DATA", "32 bytes, not 31"):
        cache_file(1, bytes(31))


def test_alignment_and_padding_are_those_of_the_devices_that_use_the_argument():
    drivers = [Accelerator("a", named("FLOOR"), alignment=256), Accelerator("b", named("NEG"), padding=32)]
    compilation = Compilation(chain([Floor(), Neg()]), drivers)
    assert (compilation.input_alignment(0), compilation.input_padding(0)) == (256, 1)
    assert (compilation.output_alignment(0), compilation.output_padding(0)) == (64, 32)
    with fails("BAD_DATA"):
        compilation.output_padding(1)


def test_outputs_may_be_constants_inputs_or_repeated():
    builder = GraphBuilder()
    x, unused = builder.add(Operand(F32, (2,))), builder.add(Operand(F32, (2,)))
    folded = builder.apply(Neg(), [builder.add(Operand.constant(floats(7, 8)))], Operand(F32, (2,)))
    y = builder.apply(Add(), [x, folded], Operand(F32, (2,)))
    builder.apply(Floor(), [unused], Operand(F32, (2,)))
    compilation = Compilation(builder.build([unused, x], [y, folded, x, y]), Accelerator(takes=named("ADD")))
    inputs, expected = [floats(0, 0), floats(1, 2)], [[-6, -6], [-7, -8], [1, 2], [-6, -6]]
    for _ in range(2):
        outputs = compilation.run(inputs)
        assert [output.tolist() for output in outputs] == expected
        for output in outputs:
            output += 100
        compilation.bind(inputs, outputs)()
        assert [output.tolist() for output in outputs] == expected
    reasons = [placement.reason for placement in compilation.plan.placements]
    assert reasons == ["folded into a constant", "no other device takes it", "no output needs it"]


def test_run_and_bind_check_their_arrays():
    compilation, x = Compilation(floor_graph((None,)), REFERENCE), floats(1.5, 0, 2.5)
    assert compilation.run([x[::2]])[0].tolist() == [1, 2]
    assert compilation.output_shapes([[5]]) == [(5,)]
    for misuse in (
        lambda: compilation.run([]),
        lambda: compilation.run([x.astype(np.float64)]),
        lambda: compilation.run([x[None]]),
        lambda: compilation.bind([x[::2]], [floats(0, 0)]),
        lambda: compilation.bind([x], [floats(0, 0)]),
        lambda: compilation.bind([x], [np.zeros(3)]),
    ):
        with fails("BAD_DATA"):
            misuse()


def test_a_contradiction_is_found_at_once_or_as_late_as_on_android():
    graph = floor_graph()._replace(operands=(Operand(F32, (2,)), Operand(F32, (3,))))
    with fails("BAD_DATA", "FLOOR"):
        Compilation(graph)
    model = nnapy.Model()
    x, y = model.input([2]), model.add_operand(nnapy.OperandType.TENSOR_FLOAT32, [3])
    activation = model.add_operand(nnapy.OperandType.INT32)
    model.set_operand_value(activation, 999)
    model.add_operation(nnapy.OperationCode.ADD, [x, x, activation], [y])
    model.output(y)
    for source, cause in ((graph, "FLOOR"), (model.finish(), "999")):
        execution = Execution(Compilation(source, late_errors=True), [floats(1, 2)], [floats(0, 0, 0)])
        with fails("OP_FAILED", cause):
            execution.compute()


class Doubling(Requested):
    def run(self, inputs, deadline=None):
        return [inputs[0] * 2]


VENDOR = "com.example.double"
DOUBLE = chain([ExtensionOp(extension=VENDOR, code=0, output_count=1)])


def test_an_extension_reaches_only_its_own_driver_with_its_attributes():
    vendor = Accelerator("vendor", model=Doubling, extensions=[Extension(VENDOR)])
    assert all(VENDOR in nnapy.refusals(DOUBLE, other)[0] for other in (REFERENCE, Accelerator()))
    compilation = Compilation(DOUBLE, vendor, finish=False)
    compilation.add_extension_attribute(VENDOR, 1, b"a")
    for extension in (VENDOR, "com.example.other"):
        with fails("BAD_DATA"):
            compilation.add_extension_attribute(extension, 1, b"a")
    compilation.finish()
    execution = Execution(compilation, [floats(1, 2)], [floats(0, 0)])
    execution.add_extension_attribute(VENDOR, 2, b"b")
    execution.compute()
    assert execution.output(0).tolist() == [2, 4]
    assert vendor.options.attributes == {(VENDOR, 1): b"a"}
    assert vendor.prepared[0].requests[0].attributes == {(VENDOR, 2): b"b"}


@pytest.mark.parametrize("broken", [{"prepare": lambda *_: 1 / 0}, {}])
def test_an_extension_never_falls_back(broken):
    with fails("BAD_DATA" if not broken else "OP_FAILED", "vendor"):
        vendor = Accelerator("vendor", extensions=[Extension(VENDOR)], **broken)
        Compilation(DOUBLE, vendor, mode="fallback").run([floats(1, 2)])


def test_a_profile_covers_every_partition():
    drivers = [Accelerator("a", named("FLOOR")), Accelerator("b", named("NEG"))]
    rows = Compilation(chain([Floor(), Neg(), Neg()]), drivers).profile([floats(1, 2)])
    assert [(part.device.name, kernel.operands) for part, kernel, _ in rows] == [("a", (1,)), ("b", (2, 3))]


def test_one_pinned_device_allows_timeouts():
    graph, others = chain([Floor(), Neg()]), [REFERENCE, Accelerator("other")]
    compilation = Compilation(graph, others, pinned={0: Accelerator()}, timeout=60)
    assert compilation.run([floats(1.5, 2.5)], timeout=60)[0].tolist() == [-1, -2]
