"""A model's variables. Graphs have no state, so these travel as hidden inputs and outputs."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from nnapy.graph import Array, Shape
from nnapy.hal.memory import CACHE_LINE, aligned_bytes
from nnapy.loading import StateVariable

# Some bytes, and in them an array for each variable.
VariableBlock = tuple[memoryview, list[Array]]


class State:
    """The present value of each variable, shared by the signatures of one model."""

    def __init__(self) -> None:
        self._values: dict[str, Array] = {}
        # The block of memory that the values were last gathered in, while they are all still there.
        self.home: object = None
        self._blocks: dict[object, tuple[VariableBlock, VariableBlock]] = {}

    def value(self, variable: StateVariable) -> Array:
        if variable.key not in self._values:
            self._values[variable.key] = variable.initial.copy()
        return self._values[variable.key]

    def replace(self, variables: Sequence[StateVariable], values: Sequence[Array]) -> None:
        self._values.update(zip((variable.key for variable in variables), values, strict=True))
        self.home = None

    def blocks(self, variables: Sequence[StateVariable]) -> tuple[VariableBlock, VariableBlock]:
        """Room for the present values and for the next, shared by the runs of these variables and shapes."""
        values = [self.value(variable) for variable in variables]
        key = tuple((variable.key, value.shape) for variable, value in zip(variables, values, strict=True))
        if key not in self._blocks:
            self._blocks = {key: (_block_like(values), _block_like(values))}
        return self._blocks[key]

    def gather(self, variables: Sequence[StateVariable], views: Sequence[Array], block: object) -> bool:
        """Moves the variables into `views` of `block`. False if one no longer has its view's shape."""
        values = [self.value(variable) for variable in variables]
        if any(value.shape != view.shape for value, view in zip(values, views, strict=True)):
            return False
        for value, view in zip(values, views, strict=True):
            view[...] = value
        self.replace(variables, views)
        self.home = block
        return True

    def reset_tensor(self, variable: StateVariable, shape: Shape) -> None:
        """Fills a variable tensor with its zero point, at `shape`."""
        self.replace([variable], [np.resize(variable.initial, shape)])

    def clear(self) -> None:
        self._values.clear()
        self.home = None


def _block_like(values: Sequence[Array]) -> VariableBlock:
    *starts, total = accumulate((value.nbytes + -value.nbytes % CACHE_LINE for value in values), initial=0)
    block = aligned_bytes(total)
    return block.data, [np.ndarray(v.shape, v.dtype, block, at) for v, at in zip(values, starts, strict=True)]
