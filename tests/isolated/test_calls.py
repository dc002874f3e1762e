"""Through an isolated driver, everything works as it does without."""

import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fakes import REFERENCE, chain, counting_loop, fails, floats, floor_graph
from support.isolated.drivers import MOODS, MoodyDriver, PlainDriver, VendorDriver, both

import nnapy
from nnapy import Burst, Compilation, Execution, Memory
from nnapy.drivers.isolated import IsolatedDriver, isolate_all
from nnapy.drivers.isolated.wire import Outgoing
from nnapy.hal import ExtensionOp
from nnapy.ops.arithmetic import Floor, Neg
from nnapy.ops.evaluate import evaluate
from nnapy.testing import random_graph
from nnapy.testing.conformance import MODES, case_files, load_cases, run_case


@pytest.fixture(scope="module", params=[MoodyDriver, PlainDriver])
def driver(request):
    with IsolatedDriver(request.param) as isolated:
        yield isolated


def test_it_states_what_the_driver_does():
    moody, plain = isolate_all(both)
    assert (moody.name, moody.version, plain.name) == ("moody", "7", "plain")
    assert (moody.performance, moody.extensions) == (MoodyDriver.performance, MoodyDriver.extensions)
    assert moody.overhead > MoodyDriver.overhead and len({moody.pid, plain.pid, os.getpid()}) == 3


def test_a_copy_has_a_process_of_its_own(driver):
    copy = pickle.loads(pickle.dumps(driver))
    assert copy.name == driver.name and copy.pid not in (None, driver.pid)


def test_extensions_and_their_attributes_reach_it():
    graph, y = chain([ExtensionOp(extension=MOODS, code=7, output_count=1)]), floats(0, 0)
    compilation = Compilation(graph, IsolatedDriver(VendorDriver), priority=nnapy.Priority.HIGH)
    burst, x = Burst(compilation), floats(1, 2)
    for factor in (3, 4):
        execution = Execution(compilation, [x], [y])
        execution.add_extension_attribute(MOODS, 1, bytes([factor]))
        execution.compute(burst)
        assert y.tolist() == [factor, 2 * factor]


def test_random_graphs_give_the_same_bytes(driver):
    for seed in range(15):
        _, model, inputs = random_graph(seed)
        outputs = [np.zeros(value.shape, value.dtype) for value in evaluate(model.graph, inputs)]
        compilation = Compilation(model, driver)
        compilation.bind(inputs, outputs)()
        for results in (outputs, compilation.run(inputs)):
            assert all(map(np.array_equal, results, evaluate(model.graph, inputs))), seed


@pytest.mark.parametrize("mode", MODES)
def test_a_sample_of_the_conformance_cases(shared, mode):
    rng, plain = random.Random(mode), IsolatedDriver(PlainDriver)
    files = rng.sample(case_files(shared / "conformance"), 20)
    cases = [case for path in files for case in load_cases(path) if MODES[mode].applies(case)]
    for case in rng.sample(cases, 10):
        assert run_case(case, plain, MODES[mode]).status == "passed", case.name


def test_no_tensor_is_pickled():
    value = np.full((50, 50), 0x5A5A5A5A, np.int32)
    assert b"ZZZZ" not in Outgoing([value, value.T, value[::2, ::3]])._file.getvalue()


def test_a_burst_serves_more_memories_than_it_has_slots(driver):
    compilation = Compilation(floor_graph(), driver)
    burst, rng, memories = Burst(compilation), random.Random(0), [Memory(8200) for _ in range(20)]
    for turn in range(200):
        source, target = rng.sample(memories, 2)
        source.view(8192).view(np.float32)[:] = turn + 0.5
        execution = Execution(compilation, [], [target])
        execution.set_input(0, source, offset=8192)
        execution.compute(burst)
        assert execution.output(0).tolist() == [turn, turn]


def test_shapes_that_change_and_room_that_is_left_alone(driver):
    compilation = Compilation(floor_graph((None,)), driver)
    for burst in (None, Burst(compilation)):
        for length in (3, 3, 5000, 1, 3):
            room = np.full(6000, 9, np.float32)
            Execution(compilation, [np.full(length, 1.5, np.float32)], [room]).compute(burst)
            assert room.tolist() == [1] * length + [9] * (6000 - length)
        execution = Execution(compilation, [floats(1, 2, 3)], [floats(0)])
        with fails("OUTPUT_INSUFFICIENT_SIZE"):
            execution.compute(burst)
        assert execution.output_shape(0) == (3,)


def test_temporaries_cross_to_and_from_it(driver):
    compilation = Compilation(chain([Neg(), Floor(), Neg()]), REFERENCE, pinned={1: driver})
    x, y = floats(0, 0), floats(0, 0)
    execution = Execution(compilation, [x], [y], reusable=True)
    for turn in range(3):
        x[:] = turn + 0.5
        execution.compute()
        assert y.tolist() == [turn + 1] * 2


def test_more_pools_than_one_message_takes_descriptors(driver):
    model, memories = nnapy.Model(), [Memory(4) for _ in range(260)]
    model.output(model.concatenation(*(model.input([1]) for _ in memories), axis=0))
    for number, memory in enumerate(memories):
        memory.view().view(np.float32)[0] = number
    output = np.zeros(len(memories), np.float32)
    Execution(Compilation(model.finish(), driver), memories, [output]).compute()
    assert output.tolist() == list(range(len(memories)))


def test_a_loop_timeout_is_the_drivers_to_report(driver):
    pid = driver.pid
    with fails("MISSED_DEADLINE_TRANSIENT", "its 0.01 s"):
        Compilation(counting_loop(0), driver, pinned={0: driver}).run([floats(0)], loop_timeout=0.01)
    assert driver.pid == pid


def test_many_threads(driver):
    compilation = Compilation(floor_graph(), driver)
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda n: compilation.run([floats(n + 0.5, -n)])[0].tolist(), range(300))
        assert list(results) == [[n, -n] for n in range(300)]


def test_a_drivers_buffer_lives_and_dies_with_its_process():
    moody = IsolatedDriver(MoodyDriver)
    compilation, description, result = (
        Compilation(floor_graph(), moody),
        nnapy.MemoryDescription(),
        floats(0, 0),
    )
    description.add_input_role(compilation, 0)
    description.add_output_role(compilation, 0)
    description.finish()
    held, plain = Memory.from_description(description), Memory(8)
    Execution(compilation, [floats(1.5, 2.5)], [held]).compute()
    Execution(compilation, [held], [result]).compute()
    held.copy_to(plain)
    assert result.tolist() == plain.view().view(np.float32).tolist() == [1, 2]
    moody.close()
    with fails("DEAD_OBJECT", "buffer was lost"):
        Execution(compilation, [held], [result]).compute()


def test_the_cpu_driver_can_be_isolated():
    compilation = Compilation(floor_graph(), IsolatedDriver("nnapy.drivers.cpu:CpuDriver"))
    assert compilation.run([floats(1.5, -2.5)])[0].tolist() == [1, -3]
    assert [kernel.operands for _, kernel, _ in compilation.profile([floats(0, 0)])] == [(1,)]
