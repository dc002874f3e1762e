"""Builds a model operand by operand, as a driver's tests do."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nnapy.graph import Graph, OperandType
from nnapy.runtime.model import Model, Tensor
from nnapy.runtime.model.graph import Lifetime
from nnapy.runtime.model.operands import as_array
from nnapy.runtime.model.short import TypeLike, tensor_type
from nnapy.runtime.planning.placement import simplified


class DriverModel(Model):
    """A Model with one call for each kind of operand. Give their results to `add_operation`."""

    add_input = Model.input

    def add_output(
        self,
        shape: Iterable[int | None],
        type: TypeLike = np.float32,
        scale: float = 0.0,
        zero_point: int = 0,
    ) -> Tensor:
        tensor = self.add_operand(tensor_type(type), shape, scale, zero_point)
        self.output(tensor)
        return tensor

    def add_tensor(
        self, value: Any, type: TypeLike | None = None, scale: float = 0.0, zero_point: int = 0
    ) -> Tensor:
        """A constant. As on Android, one of over 128 bytes is referred to, and a smaller one is copied."""
        array = as_array(value)
        code = tensor_type(array.dtype if type is None else type)
        return self._holding(self.add_operand(code, array.shape or (1,), scale, zero_point), value)

    def add_omitted(self, type: TypeLike = np.float32) -> Tensor:
        return self._holding(self.add_operand(tensor_type(type)), None)

    def add_int(self, value: int) -> Tensor:
        return self._holding(self.add_operand(OperandType.INT32), value)

    def add_float(self, value: float, type: OperandType = OperandType.FLOAT32) -> Tensor:
        return self._holding(self.add_operand(type), value)

    def add_bool(self, value: bool) -> Tensor:
        return self._holding(self.add_operand(OperandType.BOOL), value)

    def lifetime(self, index: int) -> Lifetime:
        return self._draft.lifetimes[self._index(index, "operand")]

    def consumers(self, index: int) -> int:
        """How many inputs of operations this operand is."""
        index = self._index(index, "operand")
        return sum(operation.inputs.count(index) for operation in self._draft.operations)

    def driver_graph(self) -> Graph:
        """Finishes the model, and gives it as a driver would receive it: decoded, with constants folded."""
        return simplified(self._graph or self.finish().graph)

    def _holding(self, tensor: Tensor, value: Any) -> Tensor:
        self.set_operand_value(tensor, value)
        return tensor
