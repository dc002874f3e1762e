"""A subgraph's tensors, and the call that runs on them.

Nothing here refers back to its owner, so dropping an interpreter frees its buffers at once.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from nnapy.graph import Array, BadState, DType, Graph, Operand, Shape
from nnapy.tflite.description import Subgraph
from nnapy.tflite.program import Program
from nnapy.tflite.state import State

ALIGNMENT = 64


def aligned_zeros(operands: Sequence[Operand]) -> tuple[memoryview, list[Array]]:
    """One block of memory, and in it an array for each operand that starts on a cache line."""
    sizes = (math.ceil(operand.nbytes / ALIGNMENT) * ALIGNMENT for operand in operands)
    *starts, total = accumulate(sizes, initial=0)
    memory = np.zeros(total + ALIGNMENT, np.uint8)
    block = memory[-memory.ctypes.data % ALIGNMENT :][:total]
    return block.data, [
        np.ndarray(operand.dims, operand.dtype, block, start)
        for operand, start in zip(operands, starts, strict=True)
    ]


def known_shape(graph: Graph, subgraph: Subgraph, index: int) -> Shape:
    """A tensor's shape as inferred in `graph`, or else the one in the file."""
    operand = graph.operands[index]
    return operand.dims if operand.is_static else subgraph.tensors[index].shape


def _not_ready() -> None:
    raise BadState("Invoke called on model that is not ready: call allocate_tensors() first")


class Session:
    """One thread uses it at a time. Tensors are named by their indexes in the file."""

    def __init__(self, program: Program, state: State) -> None:
        self.program, self.state = program, state
        subgraph = program.subgraph
        self.input_shapes = {index: subgraph.tensors[index].shape for index in subgraph.inputs}
        self.variable_tensors = {v.tensor: v for v in program.variables if v.tensor is not None}
        # As specialised by the last allocation.
        self.graph: Graph = program.graph
        # The inputs and outputs that have memory.
        self.arrays: dict[int, Array] = {}
        # Each allocated input with its type and shape, which are slower to read from the array.
        self.slots: dict[int, tuple[Array, DType, Shape]] = {}
        self.run: Callable[[], object] = _not_ready

    @property
    def is_ready(self) -> bool:
        return self.run is not _not_ready

    def resize(self, index: int, shape: Shape) -> None:
        """Gives an input or a variable tensor another shape, for the next allocation."""
        if shape == self.shape(index):
            return
        if index in self.variable_tensors:
            self.state.reset_tensor(self.variable_tensors[index], shape)
        else:
            self.input_shapes[index] = shape
            self.arrays.pop(index, None)
            self.slots.pop(index, None)
        self.run = _not_ready

    def shape(self, index: int) -> Shape:
        if index in self.input_shapes:
            return self.input_shapes[index]
        if (array := self.array(index)) is not None:
            return array.shape
        return known_shape(self.graph, self.program.subgraph, index)

    def array(self, index: int) -> Array | None:
        """The memory of an input, an output or a variable tensor."""
        if index in self.variable_tensors:
            return self.state.value(self.variable_tensors[index])
        return self.arrays.get(index)

    def fill(self, index: int, value: Array) -> bool:
        """Copies `value` to an input. False if the input is not allocated with that type and shape."""
        if index not in self.slots:
            return False
        target, dtype, shape = self.slots[index]
        if value.dtype != dtype or value.shape != shape:
            return False
        target[...] = value
        return True

    def reset_variable_tensors(self) -> None:
        for variable in self.variable_tensors.values():
            self.state.reset_tensor(variable, self.state.value(variable).shape)

    def allocate(self) -> None:
        """Compiles for the present shapes, and makes `run` ready. An input of unchanged shape is kept."""
        if self.is_ready:
            return
        program, state, input_indexes = self.program, self.state, self.program.subgraph.inputs
        shapes = [self.input_shapes[index] for index in input_indexes]
        variable_shapes = [state.value(variable).shape for variable in program.variables]
        graph = program.compiled(shapes + variable_shapes).graph

        def memory(index: int, operand: Operand) -> Array:
            kept = self.slots.get(index)
            return kept[0] if kept else aligned_zeros([operand])[1][0]

        given = {index: memory(index, graph.operands[index]) for index in input_indexes}
        inputs = [given[index] for index in input_indexes]
        results = [graph.operands[index] for index in graph.outputs]
        ends, variables = results[: len(program.outputs)], results[len(program.outputs) :]
        sized = {i: end for i, end in zip(program.outputs, ends, strict=True) if end.is_static}
        arrays: dict[int, Array] = {}
        run: Callable[[], object] = partial(_run_unbound, program, state, inputs, arrays)
        if all(end.is_static for end in ends) and [v.shape for v in variables] == variable_shapes:
            outputs = aligned_zeros(ends)[1]
            arrays.update(zip(program.outputs, outputs, strict=True))
            if variables:
                run = _bind_stateful(program, state, inputs, outputs, variables, run)
            else:
                run = program.bind(inputs, outputs)
        else:
            arrays.update(zip(sized, aligned_zeros(list(sized.values()))[1], strict=True))
        arrays.update(given)
        self.slots = {index: (array, array.dtype, array.shape) for index, array in given.items()}
        self.graph, self.arrays, self.run = graph, arrays, run
        self.reset_variable_tensors()


def _run_unbound(program: Program, state: State, inputs: list[Array], arrays: dict[int, Array]) -> None:
    """A run whose results' shapes are only known afterwards."""
    results = program.run(inputs + [state.value(variable) for variable in program.variables])
    for index, result in zip(program.outputs, results, strict=False):
        if index in arrays and arrays[index].shape == result.shape:
            arrays[index][...] = result
        else:
            arrays[index] = result
    state.replace(program.variables, results[len(program.outputs) :])


def _bind_stateful(
    program: Program,
    state: State,
    inputs: list[Array],
    outputs: list[Array],
    variables: list[Operand],
    run_unbound: Callable[[], object],
) -> Callable[[], None]:
    """All of the variables advance by one copy, so a failed run or a fork never sees half a step."""
    present, present_views = aligned_zeros(variables)
    following, following_views = aligned_zeros(variables)
    compute = program.bind(inputs + present_views, outputs + following_views)

    def run() -> None:
        if state.home is present or state.gather(program.variables, present_views, present):
            compute()
            present[:] = following
        else:  # another signature gave a variable a new shape
            run_unbound()

    return run
