"""Copies transposed or reversed arrays, such as planar or BGR images, into place with generated code.

NumPy moves those an element at a time, which can take longer than running a small model.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from nnapy.graph import Array, GraphBuilder, Operand, Shape
from nnapy.runtime.compilation import Compilation, Mode

# A layout is worth a compilation once it has been met this often, in an array of at least this many elements.
PATIENCE = 3
SMALLEST = 2048
MOST_LAYOUTS = 8


class Restrider:
    """Fills one C-contiguous array. One thread uses it at a time."""

    def __init__(self, target: Array) -> None:
        self.target = target
        self._met: Counter[Shape] = Counter()
        self._copiers: dict[Shape, Callable[[Array], None]] = {}

    def fill(self, value: Array) -> None:
        """`value` has the target's type and shape."""
        if copier := self._copiers.get(value.strides):
            copier(value)
            return
        self.target[...] = value
        if value.size >= SMALLEST and (value.strides in self._met or len(self._met) < MOST_LAYOUTS):
            self._met[value.strides] += 1
            if self._met[value.strides] == PATIENCE and (copier := self._compiled(value)):
                self._copiers[value.strides] = copier

    def _compiled(self, value: Array) -> Callable[[Array], None] | None:
        """None unless `value` is a rearrangement of numbers that fill a block of memory."""
        from nnapy.ops.shaping import Reverse, Transpose

        reversed_axes = tuple(axis for axis, stride in enumerate(value.strides) if stride < 0)
        order = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
        stored = np.flip(value, reversed_axes).transpose(order)
        if not stored.flags.c_contiguous or value.dtype.kind not in "biuf" or value.itemsize > 4:
            return None
        builder, result = GraphBuilder(), Operand(value.dtype, value.shape)
        source = builder.add(Operand(value.dtype, stored.shape))
        turned = builder.apply(Transpose(permutation=tuple(np.argsort(order).tolist())), [source], result)
        graph = builder.build([source], [builder.apply(Reverse(axes=reversed_axes), [turned], result)])
        staged = np.empty_like(stored)
        rearrange = Compilation(graph, mode=Mode.CPU_ONLY).bind([staged], [self.target])
        # Seen with the value's own strides, so that filling it is one plain copy.
        alike = np.flip(staged.transpose(np.argsort(order)), reversed_axes)

        def copy(value: Array) -> None:
            alike[...] = value
            rearrange()

        return copy
