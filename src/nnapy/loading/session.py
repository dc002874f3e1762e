"""A procedure's tensors, and the call that runs on them.

Nothing here refers back to its owner, so dropping an interpreter frees its buffers at once.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnapy.graph import Array, BadState, DType, Operand, Shape
from nnapy.hal.memory import aligned_bytes
from nnapy.loading.shapes import InputShapes, ShapeCache
from nnapy.loading.state import State

if TYPE_CHECKING:
    from nnapy.runtime.restriding import Restrider

# A binding of general code holds only views, so that many can be kept.
KEPT_BINDINGS, KEPT_GENERAL_BINDINGS = 8, 1024


def _not_ready() -> None:
    raise BadState("Invoke called on model that is not ready: call allocate_tensors() first")


class Session:
    """One thread uses it at a time. Tensors are named by the front end's numbers."""

    def __init__(self, cache: ShapeCache, state: State) -> None:
        self.cache, self.procedure, self.state = cache, cache.procedure, state
        self.input_shapes = {port.tensor: port.shape for port in self.procedure.inputs}
        self.variable_tensors = {v.tensor: v for v in self.procedure.variables if v.tensor is not None}
        # The inputs and outputs that have memory.
        self.arrays: dict[int, Array] = {}
        # Each allocated input with its type and shape, which are slower to read from the array.
        self.slots: dict[int, tuple[Array, DType, Shape]] = {}
        self.run: Callable[[], object] = _not_ready
        self._types = [
            operand.dtype for operand in (*self.procedure.graph.parameters, *self.procedure.graph.results)
        ]
        # The memory of each argument, by its place in `_types`. It only grows, and serves every shape.
        self._rooms: dict[int, Array] = {}
        # The present one comes last.
        self._bindings: dict[InputShapes, tuple[ShapeBinding, Callable[[], object]]] = {}
        self._binding: ShapeBinding | None = None

    @property
    def is_ready(self) -> bool:
        return self.run is not _not_ready

    def resize(self, index: int, shape: Shape) -> None:
        """Gives an input or a variable tensor another shape, for the next allocation."""
        if index in self.variable_tensors:
            if shape == self.state.value(self.variable_tensors[index]).shape:
                return
            self.state.reset_tensor(self.variable_tensors[index], shape)
        elif shape == self.input_shapes[index]:
            return
        else:
            self.input_shapes[index] = shape
            self.arrays.pop(index, None)
            self.slots.pop(index, None)
        self.run = _not_ready

    def array(self, index: int) -> Array | None:
        """The memory of an input, an output or a variable tensor."""
        if index in self.variable_tensors:
            return self.state.value(self.variable_tensors[index])
        return self.arrays.get(index)

    def operands(self) -> Sequence[Operand]:
        """The graph's, with their shapes as of the last allocation."""
        if self._binding is None:
            return self.procedure.graph.operands
        self._binding.operands = self._binding.operands or self.cache.operands(self._binding.shapes)
        return self._binding.operands

    def fill(self, index: int, value: object) -> bool:
        """Copies `value` to an input. False unless it is an array of the allocated type and shape."""
        if index not in self.slots or not isinstance(value, np.ndarray):
            return False
        target, dtype, shape = self.slots[index]
        if value.dtype != dtype or value.shape != shape:
            return False
        if value.flags.c_contiguous or self._binding is None or self._binding.is_general:
            target[...] = value
        else:
            self._binding.restrider(index).fill(value)
        return True

    def reset_variable_tensors(self) -> None:
        for variable in self.variable_tensors.values():
            self.state.reset_tensor(variable, self.state.value(variable).shape)

    def allocate(self) -> None:
        """Makes `run` ready for the present shapes. An input of unchanged shape keeps its value."""
        if self.run is not _not_ready:
            return
        shapes = (*self.input_shapes.values(), *[self.state.value(v).shape for v in self.procedure.variables])
        known = self._bindings.pop(shapes, None)
        binding, run = self._bindings[shapes] = known or self._bound(shapes)
        if not known and len(self._bindings) > (
            KEPT_GENERAL_BINDINGS if binding.is_general else KEPT_BINDINGS
        ):
            del self._bindings[next(iter(self._bindings))]
        self.arrays = binding.arrays = binding.fixed.copy()
        self._binding, self.slots, self.run = binding, binding.slots.copy(), run

    def _bound(self, shapes: InputShapes) -> tuple["ShapeBinding", Callable[[], object]]:
        inputs, outputs = len(self.procedure.inputs), len(self.procedure.outputs)
        results = self.cache.output_shapes(shapes)
        binding = ShapeBinding(
            self.cache,
            self.state,
            shapes,
            [self._placed(place, shape) for place, shape in enumerate(shapes[:inputs])],
            [
                s if s is None else self._placed(place, s)
                for place, s in enumerate(results[:outputs], len(shapes))
            ],
        )
        is_fixed = None not in results and tuple(results[outputs:]) == shapes[inputs:]
        return binding, binding.bound() if is_fixed else binding.half_bound()

    def _placed(self, place: int, shape: Shape) -> Array:
        size, room = math.prod(shape) * self._types[place].itemsize, self._rooms.get(place)
        if room is None or size > len(room):
            # Pages cost nothing until they are written, so room to grow is free.
            room = self._rooms[place] = aligned_bytes(size if room is None else size + size // 2)
            self._bindings.clear()
        return np.ndarray(shape, self._types[place], room)


class ShapeBinding:
    """A session's arrays at some shapes, and the ways to run on them. None is an output of unknown shape."""

    def __init__(
        self,
        cache: ShapeCache,
        state: State,
        shapes: InputShapes,
        inputs: list[Array],
        outputs: list[Array | None],
    ) -> None:
        self._cache, self._state, self.shapes, self._inputs = cache, state, shapes, inputs
        self._outputs = [array for array in outputs if array is not None]
        procedure = self._procedure = cache.procedure
        pairs = zip((*procedure.outputs, *procedure.inputs), outputs + inputs, strict=True)
        self.arrays = self.fixed = {port.tensor: array for port, array in pairs if array is not None}
        self.slots = {
            port.tensor: (a, a.dtype, a.shape) for port, a in zip(procedure.inputs, inputs, strict=True)
        }
        self.is_general = cache.is_general(shapes)
        self.operands: Sequence[Operand] = ()
        self._restriders: dict[int, Restrider] = {}

    def restrider(self, index: int) -> "Restrider":
        if index not in self._restriders:
            from nnapy.runtime.restriding import Restrider  # most models start without it

            self._restriders[index] = Restrider(self.fixed[index])
        return self._restriders[index]

    def run_unbound(self) -> None:
        """A run whose results' shapes are only known afterwards."""
        variables, state = self._procedure.variables, self._state
        results = self._cache.run(self._inputs + [state.value(variable) for variable in variables])
        self._keep(results)
        state.replace(variables, results[len(self._procedure.outputs) :])

    def half_bound(self) -> Callable[[], object]:
        """The same, more quickly if no variable can move."""
        if self._procedure.variables:
            return self.run_unbound
        compute = self._cache.bind_inputs(self._inputs)
        return lambda: self._keep(compute())

    def _keep(self, results: Sequence[Array]) -> None:
        arrays = self.arrays
        for port, result in zip(self._procedure.outputs, results, strict=False):
            if port.tensor in arrays and arrays[port.tensor].shape == result.shape:
                arrays[port.tensor][...] = result
            else:
                arrays[port.tensor] = result

    def bound(self) -> Callable[[], object]:
        state, variables = self._state, self._procedure.variables
        if not variables:
            return self._cache.bind(self._inputs, self._outputs)
        # All of the variables advance by one copy, so a failed run or a fork never sees half a step.
        (present, views), (following, following_views) = state.blocks(variables)
        compute = self._cache.bind(self._inputs + views, self._outputs + following_views)

        def run() -> None:
            if state.home is not present:
                if not state.gather(variables, views, present):
                    self.run_unbound()  # another signature gave a variable a new shape
                    return
                self.arrays.update(self.fixed)
            compute()
            present[:] = following

        return run
