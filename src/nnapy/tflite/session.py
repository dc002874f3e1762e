"""A subgraph's tensors, and the call that runs on them.

Nothing here refers back to its owner, so dropping an interpreter frees its buffers at once.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from nnapy.graph import Array, BadState, DType, Graph, Operand, Shape
from nnapy.runtime.restriding import Restrider
from nnapy.tflite.file.description import Subgraph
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
        self._restriders: dict[int, Restrider] = {}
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

    def fill(self, index: int, value: object) -> bool:
        """Copies `value` to an input. False unless it is an array of the allocated type and shape."""
        if index not in self.slots or not isinstance(value, np.ndarray):
            return False
        target, dtype, shape = self.slots[index]
        if value.dtype != dtype or value.shape != shape:
            return False
        if value.flags.c_contiguous:
            target[...] = value
        else:
            self._restriders[index].fill(value)
        return True

    def reset_variable_tensors(self) -> None:
        for variable in self.variable_tensors.values():
            self.state.reset_tensor(variable, self.state.value(variable).shape)

    def allocate(self) -> None:
        """Compiles for the present shapes, and makes `run` ready. An input of unchanged shape is kept."""
        if self.is_ready:
            return
        program, input_indexes = self.program, self.program.subgraph.inputs
        shapes = [self.input_shapes[index] for index in input_indexes]
        variable_shapes = [self.state.value(variable).shape for variable in program.variables]
        graph = program.compiled(shapes + variable_shapes).graph
        given = {
            index: self.arrays[index] if index in self.slots else aligned_zeros([graph.operands[index]])[1][0]
            for index in input_indexes
        }
        binding = _Binding(program, self.state, graph, given)
        self.run = binding.fastest_run(variable_shapes)
        self.graph, self.arrays = graph, binding.arrays
        self.slots = {index: (array, array.dtype, array.shape) for index, array in given.items()}
        self._restriders = {index: Restrider(array) for index, array in given.items()}


class _Binding:
    """The memory of one allocation, and the ways to run on it."""

    def __init__(self, program: Program, state: State, graph: Graph, given: dict[int, Array]) -> None:
        self.program, self.state = program, state
        results = graph.results
        self.ends, self.variables = results[: len(program.outputs)], results[len(program.outputs) :]
        sized = [(index, end) for index, end in zip(program.outputs, self.ends, strict=True) if end.is_static]
        self.inputs = [given[index] for index in program.subgraph.inputs]
        self.outputs = aligned_zeros([end for _, end in sized])[1]
        self.fixed_arrays = {i: output for (i, _), output in zip(sized, self.outputs, strict=True)} | given
        self.arrays = dict(self.fixed_arrays)

    def fastest_run(self, variable_shapes: list[Shape]) -> Callable[[], object]:
        if len(self.outputs) < len(self.ends) or [v.shape for v in self.variables] != variable_shapes:
            return self.run_unbound
        return self.bind_stateful() if self.variables else self.program.bind(self.inputs, self.outputs)

    def run_unbound(self) -> None:
        """A run whose results' shapes are only known afterwards."""
        program, state, arrays = self.program, self.state, self.arrays
        results = program.run(self.inputs + [state.value(variable) for variable in program.variables])
        for index, result in zip(program.outputs, results, strict=False):
            if index in arrays and arrays[index].shape == result.shape:
                arrays[index][...] = result
            else:
                arrays[index] = result
        state.replace(program.variables, results[len(program.outputs) :])

    def bind_stateful(self) -> Callable[[], None]:
        """All of the variables advance by one copy, so a failed run or a fork never sees half a step."""
        state = self.state
        present, present_views = aligned_zeros(self.variables)
        following, following_views = aligned_zeros(self.variables)
        compute = self.program.bind(self.inputs + present_views, self.outputs + following_views)

        def run() -> None:
            if state.home is not present:
                if not state.gather(self.program.variables, present_views, present):
                    self.run_unbound()  # another signature gave a variable a new shape
                    return
                self.arrays.update(self.fixed_arrays)
            compute()
            present[:] = following

        return run
