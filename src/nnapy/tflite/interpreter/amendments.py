"""What a program changes in the first subgraph: weights that it sets, and intermediates that it reads.

Such a weight becomes a further input, so that setting it again costs no compilation, and such an
intermediate a further output. Both take effect in a new session, at the next run.
"""

from typing import NamedTuple

import numpy as np

from nnapy.graph import Array
from nnapy.graph.backing import held
from nnapy.loading.opened import OpenModel
from nnapy.loading.session import Session
from nnapy.loading.shapes import ShapeCache
from nnapy.loading.state import State
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import Subgraph, Tensor
from nnapy.tflite.front_end import TfliteFrontEnd

# Each new one costs a compilation, so a program that reads more is given them all.
_MOST_INTERMEDIATES = 3
# These operators take their weights from an input as they do from a constant.
_TAKE_ANY_WEIGHTS = {"ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "DIV", "FULLY_CONNECTED", "MUL", "SUB"}


class Amended(NamedTuple):
    """The subgraph as amended so far, and its code."""

    subgraph: Subgraph
    preserves_all: bool
    cache: ShapeCache


class Amendments:
    def __init__(self, model: OpenModel, front_end: TfliteFrontEnd) -> None:
        self._model, self._file = model, front_end.file
        self._form = Amended(self._file.subgraphs[0], front_end.preserve_all, model.cache(0))
        # The constants that were set or viewed since the last run, and that are not inputs yet.
        self._weights: dict[int, Array] = {}
        # The intermediates that were first read since the last run.
        self._read: dict[int, Array] = {}
        # The variables as the last run found them, if the interpreter keeps them.
        self.earlier_state: list[Array] = []

    def constant(self, index: int) -> Array:
        """Its present value, which may be a view of the file."""
        if index in self._weights:
            return self._weights[index]
        return storage.elements(self._form.subgraph.tensors[index])

    def weight(self, index: int) -> Array:
        """Memory for a constant. What is written there counts from the next run."""
        if index not in self._weights:
            with held(self._file.content):
                self._weights[index] = self.constant(index).copy()
        return self._weights[index]

    def intermediate(self, index: int, session: Session) -> Array:
        """Its value in a run like the last of `session`, which stays as it is."""
        if index not in self._read:
            subgraph, preserves_all, _ = self._form
            outputs = tuple(dict.fromkeys((*subgraph.outputs, index)))
            preserves_all |= len(outputs) > len(self._file.subgraphs[0].outputs) + _MOST_INTERMEDIATES
            form = self._compiled(subgraph._replace(outputs=outputs), preserves_all)
            state, variables = State(), session.procedure.variables
            values = self.earlier_state or [session.state.value(variable) for variable in variables]
            state.replace(variables, [value.copy() for value in values])
            again = _successor(session, form.cache, state, {})
            again.run()
            self._form, self._read = form, again.arrays
        return self._read[index]

    def applied(self, session: Session) -> Session:
        """An allocated session with all the amendments, and with the inputs of `session`."""
        subgraph, preserves_all, _ = form = self._form
        with held(self._file.content):
            changed = {
                index: value
                for index, value in self._weights.items()
                if value.tobytes() != storage.elements(subgraph.tensors[index]).tobytes()
            }
        if changed:
            tensors = list(subgraph.tensors)
            fed = tuple(index for index in changed if _can_be_input(subgraph, index))
            for index in changed.keys() - fed:
                tensors[index] = tensors[index]._replace(data=storage.packed(tensors[index], changed[index]))
            amended = subgraph._replace(tensors=tuple(tensors), inputs=subgraph.inputs + fed)
            form = self._compiled(amended, preserves_all)
        if form.cache is not session.cache:
            session = _successor(session, form.cache, session.state, changed)
        session.allocate()
        self._form, self._weights, self._read = form, {}, {}
        return session

    def _compiled(self, subgraph: Subgraph, preserves_all: bool) -> Amended:
        file = self._file._replace(subgraphs=(subgraph, *self._file.subgraphs[1:]))
        front_end = TfliteFrontEnd(file, preserves_all, keep_inputs=True)
        return Amended(
            subgraph, preserves_all, OpenModel(self._model.source, front_end, self._model.options).cache(0)
        )


def _successor(session: Session, cache: ShapeCache, state: State, weights: dict[int, Array]) -> Session:
    successor = Session(cache, state)
    for index, shape in session.input_shapes.items():
        successor.resize(index, shape)
    successor.allocate()
    for index, value in (session.arrays | weights).items():
        if index in successor.input_shapes:
            successor.arrays[index][...] = value
    return successor


def _is_plain(tensor: Tensor) -> bool:
    return tensor.blocks is None and tensor.type == np.dtype(tensor.dtype).name.upper()


def _can_be_input(subgraph: Subgraph, index: int) -> bool:
    """Any other may be a shape or be packed, and is compiled in as a constant."""
    readers = {node.name for node in subgraph.nodes if index in node.inputs}
    return (
        _is_plain(subgraph.tensors[index]) and readers <= _TAKE_ANY_WEIGHTS and index not in subgraph.outputs
    )
