"""Runs Android's conformance cases on one device, in each of the ways that Android does."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Error, OperandType
from nnapy.hal.driver import Driver
from nnapy.ops.registry import OperationCode
from nnapy.runtime import Burst, Compilation, Execution, Memory, MemoryDescription, refusals
from nnapy.runtime.model import Model
from nnapy.testing.conformance import cases
from nnapy.testing.conformance.cases import Case, CaseGraph, case_files, load_cases
from nnapy.testing.conformance.criteria import Declined, Outcome, Result, Violation, judge

__all__ = [
    "MODES", "Declined", "Result", "Violation", "build_model", "case_files", "judge", "load_cases",
    "run_case",
]  # fmt: skip

# Seconds. The endless loops among the invalid cases need not take the default 2 s to fail.
_ENDLESS_LOOP_TIMEOUT = 0.05
# NaN as a float, and no valid bool, so that an output left unwritten is wrong.
_POISON = 0xFF
# Operations that the quantization-coupling mode leaves out.
_UNCOUPLED = {"HASHTABLE_LOOKUP", "LSH_PROJECTION", "PAD_V2", "CAST", "QUANTIZED_16BIT_LSTM"}


def _has_no_empty_output(case: Case) -> bool:
    return not case.expect_failure and all(output.data for output in case.outputs)


def _has_dynamic_outputs(case: Case) -> bool:
    return not case.expect_failure and not case.operation_names & {"RANK", "IF", "WHILE"}


def _is_coupled(case: Case) -> bool:
    single = len(case.main.operations) == 1 and not case.referenced
    quantized = OperandType.TENSOR_QUANT8_ASYMM in case.operand_types
    return single and quantized and not case.expect_failure and not case.operation_names & _UNCOUPLED


class Manner(NamedTuple):
    applies: Callable[[Case], bool] = lambda case: True
    compute: Callable[[Execution, Compilation], object] = lambda execution, _: execution.compute()
    # The case to run, and then how its model is declared.
    variant: Callable[[Case], Case] = lambda case: case
    declaration: Callable[[Case], Case] = lambda case: case
    device_memory: bool = False
    reusable: bool = True


MODES = {
    "synchronous": Manner(),
    "asynchronous": Manner(compute=lambda execution, _: execution.start().wait()),
    "burst": Manner(compute=lambda execution, compilation: execution.compute(Burst(compilation))),
    "fenced": Manner(_has_no_empty_output, lambda execution, _: execution.start_fenced().wait()),
    "device-memory": Manner(_has_no_empty_output, device_memory=True),
    "dynamic-output-shape": Manner(_has_dynamic_outputs, declaration=cases.with_unknown_output_dimensions),
    "quantization-coupling": Manner(_is_coupled, variant=cases.with_signed_quantization, reusable=False),
}


def run_case(
    case: Case, device: Driver, mode: Manner = MODES["synchronous"], caching: bool = True
) -> Outcome:
    """Runs `case` on `device` alone. `caching` adds a second round, on a compilation from the cache."""
    variant = mode.variant(case)
    with tempfile.TemporaryDirectory(prefix="nnapy-conformance-") as folder:
        return judge(variant, lambda: _computations(variant, device, mode, caching, Path(folder)))


def memory_holding(data: bytes) -> Memory:
    memory = Memory(len(data))
    memory.view()[:] = np.frombuffer(data, np.uint8)
    return memory


def build_model(
    case: Case, new_model: Callable[[], Any] = Model, new_memory: Callable[[bytes], Any] = memory_holding
) -> Any:
    """The finished model of `case`. `new_model` may make anything with Model's index-based calls."""
    pool, offsets = bytearray(), {}
    for operand in (operand for graph in case.graphs for operand in graph.operands):
        if operand.lifetime == "CONSTANT_REFERENCE" and operand.data not in offsets:
            offsets[operand.data] = len(pool)
            pool += operand.data + bytes(-len(operand.data) % 4)
    memory = new_memory(bytes(pool)) if pool else None
    referenced: dict[int, Any] = {}

    def build(graph: CaseGraph, relaxed: bool = False) -> Any:
        model = new_model()
        for index, operand in enumerate(graph.operands):
            if operand.per_channel:
                model.add_operand(operand.type, operand.dimensions)
                model.set_operand_symm_per_channel_quant_params(index, *operand.per_channel)
            else:
                model.add_operand(operand.type, operand.dimensions, operand.scale, operand.zero_point)
            if operand.lifetime in ("CONSTANT_COPY", "NO_VALUE"):
                model.set_operand_value(index, operand.data or None)
            elif operand.lifetime == "CONSTANT_REFERENCE":
                model.set_operand_value_from_memory(index, memory, offsets[operand.data], len(operand.data))
            elif operand.lifetime == "SUBGRAPH":
                number = int.from_bytes(operand.data, "little")
                if number not in referenced:
                    referenced[number] = build(case.referenced[number])
                model.set_operand_value_from_model(index, referenced[number])
        for operation in graph.operations:
            if operation.name not in OperationCode.__members__:
                raise BadData(f"NNAPI has no operation {operation.name}")
            model.add_operation(OperationCode[operation.name], operation.inputs, operation.outputs)
        model.identify_inputs_and_outputs(graph.inputs, graph.outputs)
        model.relax_computation_float32_to_float16(relaxed)
        try:
            model.finish()
        except Error as error:
            raise Violation(f"finish failed after all the adding succeeded: {error}") from None
        return model

    return build(case.main, case.relaxed)


def _computations(
    case: Case, device: Driver, mode: Manner, caching: bool, folder: Path
) -> Iterator[Sequence[Result]]:
    model = build_model(mode.declaration(case))
    if reason := next(filter(None, refusals(model, [device])), None):
        raise Declined(reason)
    # A new folder makes this compilation a cold one, and keeps the cases out of the user's cache.
    yield from _executions(case, Compilation(model, [device], cache_dir=folder), mode)
    if caching:
        (cache := folder / "token").mkdir(mode=0o700)
        compilations = [
            Compilation(model, [device], cache_dir=cache, cache_token=bytes(32)) for _ in range(2)
        ]
        yield from _executions(case, compilations[1], mode)


def _executions(case: Case, compilation: Compilation, mode: Manner) -> Iterator[Sequence[Result]]:
    _check_preferences(case, compilation)
    loop_timeout = _ENDLESS_LOOP_TIMEOUT if case.expect_failure else None
    for reusable in (False, True) if mode.reusable else (False,):
        execution = Execution(compilation, reusable=reusable, loop_timeout=loop_timeout)
        bind = _bind_device_memories if mode.device_memory else _bind_buffers
        readers = bind(case, compilation, execution)
        for _ in range(2 if reusable else 1):
            mode.compute(execution, compilation)
            yield [Result(execution.output_shape(i), read()) for i, read in enumerate(readers)]


def _check_preferences(case: Case, compilation: Compilation) -> None:
    queries = (
        (compilation.input_alignment, case.inputs),
        (compilation.input_padding, case.inputs),
        (compilation.output_alignment, case.outputs),
        (compilation.output_padding, case.outputs),
    )
    for query, operands in queries:
        for preferred in map(query, range(len(operands))):
            if preferred.bit_count() != 1:
                raise Violation(f"{query.__name__} is {preferred}, which is not a power of two")


def _taken(buffer: Array) -> bytes:
    """The contents of `buffer`, which is left poisoned for the next computation."""
    contents = buffer.tobytes()
    buffer.fill(_POISON)
    return contents


def _bind_buffers(case: Case, compilation: Compilation, execution: Execution) -> list[Callable[[], bytes]]:
    for position, operand in enumerate(case.inputs):
        execution.set_input(position, operand.data or None)
    buffers = [np.full(max(len(operand.data), 1), _POISON, np.uint8) for operand in case.outputs]
    for position, buffer in enumerate(buffers):
        execution.set_output(position, buffer.data)
    return [partial(_taken, buffer) for buffer in buffers]


def _bind_device_memories(
    case: Case, compilation: Compilation, execution: Execution
) -> list[Callable[[], bytes]]:
    def allocate(add_role: Callable[[MemoryDescription, Compilation, int], None], position: int) -> Memory:
        description = MemoryDescription()
        add_role(description, compilation, position)
        description.finish()
        return Memory.from_description(description)

    def read(memory: Memory, size: int) -> bytes:
        copy = Memory(size)
        memory.copy_to(copy)
        return copy.view().tobytes()

    for position, operand in enumerate(case.inputs):
        memory = allocate(MemoryDescription.add_input_role, position) if operand.data else None
        if memory is not None:
            memory_holding(operand.data).copy_to(memory)
        execution.set_input(position, memory)
    outputs = [allocate(MemoryDescription.add_output_role, position) for position in range(len(case.outputs))]
    for position, memory in enumerate(outputs):
        execution.set_output(position, memory)
    return [
        partial(read, memory, len(operand.data))
        for memory, operand in zip(outputs, case.outputs, strict=True)
    ]
