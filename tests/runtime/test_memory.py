import mmap
import os
import threading

import numpy as np
import pytest
from support.fakes import F32, REFERENCE, Accelerator, Requested, fails, floats, floor_graph, raising

from nnapy import Compilation, Event, Execution, HardwareBuffer, Memory, MemoryDescription, Usage
from nnapy.drivers.reference import ReferenceModel
from nnapy.graph import Operand
from nnapy.hal import Buffer, Fence, SharedMemory
from nnapy.runtime.memory.hardware_buffer import Format


def holding(*values):
    memory = Memory(4 * len(values))
    memory.view().view(F32)[...] = values
    return memory


def values_in(memory, count=2):
    plain = Memory(4 * count)
    memory.copy_to(plain)
    return plain.view().view(F32).tolist()


def described(inputs=(), outputs=(), shape=None):
    description = MemoryDescription()
    for compilation in inputs:
        description.add_input_role(compilation, 0)
    for compilation in outputs:
        description.add_output_role(compilation, 0, 0.5)
    description.set_shape(shape)
    description.finish()
    return Memory.from_description(description)


@pytest.fixture
def floor():
    return Compilation(floor_graph(), REFERENCE)


def test_a_file_is_mapped_at_any_offset_and_outlives_its_descriptor(tmp_path, floor):
    path = tmp_path / "tensors"
    path.write_bytes(bytes(5000) + floats(1.5, 2.5, 0, 0).tobytes())
    with path.open("r+b") as file:
        memory = Memory.from_fd(file.fileno(), 16, 5000)
    execution = Execution(floor)
    execution.set_input(0, memory)
    execution.set_output(0, memory, offset=8, length=8)
    del memory
    execution.compute()
    assert np.frombuffer(path.read_bytes()[5008:], F32).tolist() == [1, 2]


def test_bad_mappings(tmp_path, floor):
    (tmp_path / "short").write_bytes(bytes(8))
    with (tmp_path / "short").open("rb") as file:
        fd = file.fileno()
        for arguments, code in (((-1, 8), "BAD_DATA"), ((fd, 0), "BAD_DATA"), ((fd, 8), "UNMAPPABLE")):
            with fails(code):
                Memory.from_fd(*arguments)
        with fails("UNMAPPABLE"):
            Memory.from_fd(fd, 9, prot=mmap.PROT_READ)
        read_only = Memory.from_fd(fd, 8, prot=mmap.PROT_READ)
    for misuse in (lambda: Execution(floor).set_output(0, read_only), lambda: Memory(8).copy_to(read_only)):
        with fails("BAD_DATA", "read-only"):
            misuse()


@pytest.mark.parametrize(("offset", "length"), [(0, 0), (4, 0), (0, 20), (0, 4), (21, 8), (13, 8), (-8, 8)])
def test_a_location_must_lie_inside_and_match_the_operand(floor, offset, length):
    with fails("BAD_DATA"):
        Execution(floor).set_input(0, Memory(20), offset=offset, length=length)


def test_a_driver_is_given_the_callers_own_pool():
    driver, memory = Accelerator(model=Requested), holding(0, 1.5, 2.5, 0, 0)
    execution = Execution(Compilation(floor_graph(), driver))
    execution.set_input(0, memory, offset=4)
    execution.set_output(0, memory.view(12, 8).view(F32))
    execution.compute()
    (request,) = driver.prepared[0].requests
    (pool,) = request.pools
    assert isinstance(pool, SharedMemory) and os.pread(pool.fd, 8, 12) == floats(1, 2).tobytes()
    assert [argument[1:] for argument in (*request.inputs, *request.outputs)] == [(0, 4, 8), (0, 12, 8)]


def test_a_lock_waits_on_its_fence_and_obeys_the_usage():
    buffer, fence = HardwareBuffer(4, Usage.CPU_READ_OFTEN | Usage.GPU_DATA_BUFFER), Fence()
    producer = threading.Timer(0.02, lambda: (os.pwrite(buffer.fileno(), b"done", 0), fence.signal()))
    producer.start()
    for waited in (fence.fileno(), Event.from_fd(fence.fileno()), -1):
        with buffer.locked(fence=waited) as data:
            assert data.tobytes() == b"done" and not data.flags.writeable
    producer.join()
    for usage in (Usage.CPU_WRITE_OFTEN, Usage.GPU_DATA_BUFFER, 0):
        with fails("BAD_DATA"):
            buffer.lock(usage)
    with fails("BAD_STATE"):
        buffer.unlock()


def test_only_a_blob_can_be_read(floor):
    with fails("BAD_DATA"):
        HardwareBuffer(4, height=2)
    image = Memory.from_hardware_buffer(HardwareBuffer(2, height=2, format=Format.R8G8B8A8_UNORM))
    with fails("BAD_DATA", "BLOB"):
        Execution(floor).set_input(0, image, length=8)
    for use in (Execution(floor, [image], [floats(0, 0)]).compute, lambda: image.copy_to(Memory(16))):
        with fails("UNMAPPABLE"):
            use()


def test_the_rules_of_a_description(floor):
    description = MemoryDescription()
    with fails("BAD_DATA", "at least one role"):
        description.finish()
    description.add_input_role(floor, 0)
    halves = floor_graph()._replace(operands=(Operand(np.dtype(np.float16), (2,)),) * 2)
    for misuse in (
        lambda: description.add_input_role(floor, 0),
        lambda: description.add_output_role(floor, 1),
        lambda: description.add_output_role(floor, 0, 0),
        lambda: description.add_output_role(floor, 0, 1.1),
        lambda: description.add_output_role(Compilation(floor_graph(), finish=False), 0),
        lambda: description.add_output_role(Compilation(floor_graph((3,)), REFERENCE), 0),
        lambda: description.add_output_role(Compilation(halves, REFERENCE), 0),
        lambda: description.set_shape((2, 1)),
    ):
        with fails("BAD_DATA"):
            misuse()
    with fails("BAD_STATE"):
        Memory.from_description(description)
    description.finish()
    for change in (
        description.finish,
        lambda: description.set_shape(None),
        lambda: description.add_output_role(floor, 0),
    ):
        with fails("BAD_STATE"):
            change()


def test_opaque_memory_is_bound_whole_and_in_its_roles(floor):
    memory = described(inputs=[floor])
    for misuse in (
        lambda: Execution(floor).set_output(0, memory),
        lambda: Execution(Compilation(floor_graph(), REFERENCE)).set_input(0, memory),
        lambda: Execution(floor).set_input(0, memory, length=8),
        memory.view,
    ):
        with fails("BAD_DATA"):
            misuse()
    with fails("OP_FAILED", "not fully known"):
        described(inputs=[Compilation(floor_graph((None,)), REFERENCE)])


def test_opaque_memory_holds_nothing_until_written_and_after_a_failure(floor):
    broken = Compilation(floor_graph(), Accelerator(model=raising(OSError())))
    memory = described([floor], [floor, broken])
    reader = Execution(floor, [memory], [floats(0, 0)], reusable=True)
    spoilers = (Execution(broken, [floats(0, 0)], [memory]).compute, lambda: Memory(4).copy_to(memory))
    for spoil, code in zip(spoilers, ("OP_FAILED", "BAD_DATA"), strict=True):
        for read in (reader.compute, reader.start):
            with fails("OP_FAILED", "nothing yet"):
                read()
        with fails("BAD_DATA", "nothing yet"):
            values_in(memory)
        Execution(floor, [floats(1.5, 2.5)], [memory]).compute()
        reader.compute()
        assert reader.output(0).tolist() == values_in(memory) == [1, 2]
        with fails(code):
            spoil()


def test_copies_between_opaque_memories_keep_the_shape():
    loose = Compilation(floor_graph(None), REFERENCE)
    row, other_row, column = (described([loose], shape=shape) for shape in ((1, 2), (1, 2), (2, 1)))
    holding(3, 4).copy_to(row)
    row.copy_to(other_row)
    assert values_in(other_row) == [3, 4]
    with fails("BAD_DATA", "disagree"):
        row.copy_to(column)
    execution = Execution(loose)
    with fails("BAD_DATA", "disagree"):
        execution.set_input(0, row, shape=(2, 1))


class Boxed(Buffer):
    def read(self):
        return self.value.copy()

    def write(self, value):
        self.value = value.copy()


@pytest.mark.parametrize("model", [Requested, ReferenceModel, raising(OSError())])
@pytest.mark.falls_back
def test_one_execution_feeds_the_next_through_a_drivers_buffer(model):
    asked, buffer = [], Boxed()
    driver = Accelerator(model=model, allocate=lambda operand, roles: asked.extend(roles) or buffer)
    compilation = Compilation(floor_graph((None,)), driver, mode="fallback")
    memory = described([compilation], [compilation])
    assert asked == [(driver.prepared[0], True, 0, 1.0), (driver.prepared[0], False, 0, 0.5)]
    Execution(compilation, [floats(1.5, 2.5, 3.5)], [memory]).compute()
    second = Execution(compilation, outputs=[bytearray(12)])
    second.set_input(0, memory, shape=(3,))
    second.compute()
    assert second.output(0).tolist() == values_in(memory, 3) == buffer.value.tolist() == [1, 2, 3]
    if model is Requested:
        assert all(
            buffer in [pool for pool in r.pools if isinstance(pool, Buffer)]
            for r in driver.prepared[0].requests
        )


@pytest.mark.falls_back
def test_shared_memory_stands_in_when_a_driver_fails_to_allocate():
    memory = described([Compilation(floor_graph(), Accelerator(allocate=lambda *_: 1 / 0))])
    holding(5, 6).copy_to(memory)
    assert values_in(memory) == [5, 6]
