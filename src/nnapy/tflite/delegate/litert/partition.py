"""One delegated partition, which runs in place on LiteRT's tensors."""

from collections.abc import Callable

import numpy as np

from nnapy.loading.options import ModelOptions
from nnapy.loading.shapes import ShapeCache
from nnapy.tflite.delegate.litert.claims import Excerpt
from nnapy.tflite.delegate.litert.context import Context
from nnapy.tflite.front_end import TfliteFrontEnd


class DelegatedPartition:
    """Variable tensors are LiteRT's too, so that it can read and reset them."""

    def __init__(self, context: Context, excerpt: Excerpt, options: ModelOptions) -> None:
        self.context = context
        procedure = TfliteFrontEnd(excerpt.file).procedure(0)
        self.cache = ShapeCache(procedure, options)
        self.inputs = [excerpt.tensors[port.tensor] for port in procedure.inputs]
        self.outputs = [excerpt.tensors[port.tensor] for port in procedure.outputs]
        self.variables = [excerpt.tensors[v.tensor] for v in procedure.variables if v.tensor is not None]
        self._boundary = self.inputs + self.outputs + self.variables
        self._is_static = True
        # A call, and the addresses of the tensors that it is bound to.
        self._bound: tuple[Callable[[], object], list[int | None]] | None = None

    def prepare(self) -> None:
        """Compiles for the inputs' present shapes, and gives the outputs theirs."""
        context, self._bound = self.context, None
        shapes = self.cache.output_shapes(tuple(map(context.shape, self.inputs + self.variables)))
        self._is_static = None not in shapes
        for index, shape in zip(self.outputs, shapes, strict=False):
            if shape is not None:
                context.resize(index, shape)
            else:
                context.make_dynamic(index)

    def invoke(self) -> None:
        if not self._is_static:
            self._run_unbound()
            return
        tensors = self.context.native.tensors
        addresses = [tensors[index].data for index in self._boundary]
        if self._bound is None or self._bound[1] != addresses:
            self._bound = self._bind(), addresses
        self._bound[0]()

    def _bind(self) -> Callable[[], object]:
        inputs, outputs, present = (
            [self.context.array(index) for index in group]
            for group in (self.inputs, self.outputs, self.variables)
        )
        following = [np.empty_like(variable) for variable in present]
        compute = self.cache.bind(inputs + present, outputs + following)

        def run() -> None:
            compute()
            for variable, value in zip(present, following, strict=True):
                variable[...] = value

        return run if present else compute

    def _run_unbound(self) -> None:
        context = self.context
        results = self.cache.run([context.array(index) for index in self.inputs + self.variables])
        for index, result in zip(self.outputs + self.variables, results, strict=True):
            context.resize(index, result.shape)
            context.array(index)[...] = result
