"""An argument of the wrong kind is an nnapy.Error that names it, like any other misuse."""

import pytest
from support.fakes import REFERENCE, fails, floats, floor_execution, floor_graph

from nnapy import Burst, Compilation, Event, Execution, HardwareBuffer, Memory, MemoryDescription, Model


def compiled(**options):
    return Compilation(floor_graph((None,)), REFERENCE, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Compilation("model.tflite"), "nnapy.load reads files"),
        (lambda: Compilation(floor_graph(), 5), "drivers or names, not 5"),
        (lambda: compiled(threads=1.5), "threads must be an integer"),
        (lambda: compiled(timeout="1"), "seconds, not '1'"),
        (lambda: compiled(cache_token="x" * 32), "must be bytes, not str"),
        (lambda: compiled().run([[[1], [2, 3]]]), "sequence of arrays"),
        (lambda: compiled().bind([floats(1, 2)], [bytearray(8)]), "output 0 must be"),
        (lambda: compiled().output_shapes([[-1]]), "cannot be negative"),
        (lambda: compiled().output_shapes([[None]]), "fully known"),
        (lambda: compiled().input_alignment("x"), "no input 'x'"),
        (lambda: Execution(Model()), "a Compilation, not Model"),
        (lambda: Burst(Model()), "a Compilation, not Model"),
        (lambda: Execution(compiled()).set_input(0, bytes(8), shape=2), "sequence of integers"),
        (lambda: Execution(compiled()).set_input(0, bytes(8), shape=[2.5]), "sequence of integers"),
        (lambda: floor_execution()[0].start_fenced(5), "sequence of events"),
        (lambda: Event.from_fd("3"), "must be an integer"),
        (lambda: Memory(1.5), "must be an integer"),
        (lambda: Memory(8).copy_to(bytearray(8)), "a Memory, not bytearray"),
        (lambda: HardwareBuffer(1.5), "must be an integer"),
        (lambda: MemoryDescription().set_shape([-2]), "cannot be negative"),
        (lambda: Model().set_operand_value_from_memory(0, b"1234"), "a Memory, not bytes"),
        (lambda: Model().identify_inputs_and_outputs(0, 1), "a sequence, not int"),
    ],
)
def test_the_wrong_kind_is_bad_data(call, message):
    with fails("BAD_DATA", message):
        call()


@pytest.mark.parametrize("call", [Compilation, Execution, Burst, lambda none: Memory(8).copy_to(none)])
def test_none_is_unexpected_null(call):
    with fails("UNEXPECTED_NULL", "cannot be None"):
        call(None)
