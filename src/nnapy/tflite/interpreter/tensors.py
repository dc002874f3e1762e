"""Access to the tensors of all of a model's subgraphs, with LiteRT's checks and exception types."""

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapy.graph import Array, BadData, BadState, Error, Shape
from nnapy.graph.backing import held
from nnapy.loading.opened import OpenModel
from nnapy.loading.options import ModelOptions
from nnapy.loading.session import Session
from nnapy.loading.source import Source
from nnapy.tflite.convert import check_supported
from nnapy.tflite.convert.operators import rule_for
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import Tensor
from nnapy.tflite.front_end import TfliteFrontEnd
from nnapy.tflite.interpreter.checks import as_runtime_error, check_resize, check_shape, check_weight
from nnapy.tflite.interpreter.details import Details, tensor_details

if TYPE_CHECKING:
    from nnapy.tflite.interpreter.amendments import Amendments


class _Unconverted:
    """Stands for the main session while custom operators are unknown. The model can still be described."""

    def __init__(self) -> None:
        self.slots: dict[int, Any] = {}
        self.arrays: dict[int, Array] = {}

    def run(self) -> None:
        raise BadState("Invoke called on model that is not ready: call allocate_tensors() first")

    def fill(self, index: int, value: object) -> bool:
        return False


class Tensors:
    """What an interpreter and its signature runners share."""

    def __init__(
        self,
        source: Source,
        options: ModelOptions,
        preserve_all: bool,
        compress_zero_points: bool,
        is_delegated: bool,
    ) -> None:
        """`is_delegated` says whether LiteRT would use XNNPACK, which hides the intermediates."""
        try:
            front_end = source.read(lambda content: TfliteFrontEnd(content, preserve_all, keep_inputs=True))
        except BadData as error:
            raise error.within("The model is not a valid Flatbuffer buffer") from None
        self._front_end, self.file = front_end, front_end.file
        self.model = OpenModel(source, front_end, options)
        self.compress_zero_points, self._is_delegated = compress_zero_points, is_delegated
        self.sessions: dict[int, Session] = {}
        self.main: Session | _Unconverted = _Unconverted()
        self._amendments: Amendments | None = None
        # While amendments wait for the next run, the main session's own `run`.
        self._unamended_run: Callable[[], object] | None = None
        nodes = (node for subgraph in self.file.subgraphs for node in subgraph.nodes)
        if not any(node.custom_options is not None and rule_for(node) is None for node in nodes):
            try:
                check_supported(self.file)
            except Error as error:
                raise as_runtime_error(error) from None
            self.session(0)

    def session(self, subgraph: int) -> Session:
        if subgraph not in self.sessions:
            self._keep(subgraph, self.model.new_session(subgraph))
        return self.sessions[subgraph]

    def _keep(self, subgraph: int, session: Session) -> None:
        self.sessions[subgraph] = session
        if subgraph == 0:
            self.main = session

    def details(self, index: int, subgraph: int) -> Details:
        tensor = self._declared(index, subgraph)
        return tensor_details(tensor, index, self._shape(index, subgraph), self.compress_zero_points)

    def _shape(self, index: int, subgraph: int) -> Shape:
        """As set or inferred, or else as in the file."""
        if session := self.sessions.get(subgraph):
            if index in session.input_shapes:
                return session.input_shapes[index]
            if (array := session.array(index)) is not None:
                return array.shape
            if (operand := session.operands()[index]).is_static:
                return operand.dims
        return self.file.subgraphs[subgraph].tensors[index].shape

    def resize(self, index: int, size: Sequence[int] | Array, subgraph: int, strict: bool = False) -> None:
        dimensions = np.array(size, np.int32)
        if dimensions.ndim != 1:
            raise BadData(f"Shape should be 1D instead of {dimensions.ndim}.")
        try:
            session, shape = self.session(subgraph), tuple(dimensions.tolist())
            tensor = self._declared(index, subgraph)
            if self._is_constant(index, subgraph):
                raise BadData(f"Attempting to resize a fixed-size tensor: {tensor.name!r} is a constant")
            if index not in session.input_shapes and index not in session.variable_tensors:
                return  # LiteRT lets a computed tensor be resized, and allocation then overrules it.
            check_resize(tensor, index, shape, strict)
        except Error as error:
            raise as_runtime_error(error) from None
        session.resize(index, shape)

    def allocate(self, subgraph: int) -> None:
        """As in LiteRT, it zeroes the variable tensors unless there was nothing to allocate."""
        try:
            if not (session := self.session(subgraph)).is_ready:
                session = self._amended() if subgraph == 0 and self._amendments else session
                session.allocate()
                session.reset_variable_tensors()
                if subgraph == 0:
                    self._keep_earlier_state(session)
        except Error as error:
            raise as_runtime_error(error) from None

    def set(self, index: int, value: Any, subgraph: int) -> None:
        tensor, array = self._declared(index, subgraph), np.asarray(value)
        if array.dtype.newbyteorder("=") != tensor.dtype:
            raise BadData(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected type "
                f"{tensor.type} for input {index}, name: {tensor.name!r}"
            )
        check_shape(array.shape, self._shape(index, subgraph), index)
        session = self.sessions.get(subgraph)
        if session and subgraph == 0 and self._is_constant(index, 0):
            check_weight(tensor, array)
            self.memory(index)[...] = array
        elif session and (target := session.array(index)) is not None:
            target[...] = array
        elif not (session and session.is_ready):
            raise BadData("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")
        elif self._is_delegated:  # Otherwise LiteRT takes the value, and the next run overwrites it.
            raise BadData(f"Cannot set tensor {index} ({tensor.name!r}): it is computed by the model")

    def get(self, index: int, subgraph: int) -> Any:
        self._declared(index, subgraph)
        session = self.sessions.get(subgraph)
        if not self._is_constant(index, subgraph) or (session and index in session.input_shapes):
            array = self._computed(index, subgraph).copy()
        else:
            with held(self.file.content):
                amendments = None if subgraph else self._amendments
                tensor = self.file.subgraphs[subgraph].tensors[index]
                array = (amendments.constant(index) if amendments else storage.elements(tensor)).copy()
        return array if array.ndim else array[()]

    def memory(self, index: int) -> Array:
        """The array of a tensor of the first subgraph. Writing to it changes the tensor."""
        self._declared(index, 0)
        if not self._is_constant(index, 0):
            return self._computed(index, 0)
        if 0 not in self.sessions:
            return np.asarray(self.get(index, 0))
        if index in self.sessions[0].input_shapes:
            return self.sessions[0].arrays[index]
        return self._amending().weight(index)

    def _is_constant(self, index: int, subgraph: int) -> bool:
        _, tensors, _, inputs, _ = self.file.subgraphs[subgraph]
        return tensors[index].data is not None and not tensors[index].is_variable and index not in inputs

    def _computed(self, index: int, subgraph: int) -> Array:
        """The array of any but a constant."""
        name, session = self.file.subgraphs[subgraph].tensors[index].name, self.sessions.get(subgraph)
        if session and (array := session.array(index)) is not None:
            return array
        if not session or not session.is_ready:
            raise BadData("Tensor data is null. Run allocate_tensors() first")
        if any(port.tensor == index for port in session.procedure.outputs):
            raise BadData(f"Tensor data is null: the shape of {name!r} is only known after invoke()")
        described, nodes = (
            f"Tensor data is null: tensor {index} ({name!r})",
            self.file.subgraphs[subgraph].nodes,
        )
        if self._front_end.preserve_all or not any(index in node.outputs for node in nodes):
            raise BadData(f"{described} is never computed")
        # XNNPACK leaves custom operators to LiteRT, so programs read the tensors around them.
        is_beside_custom = any(index in n.inputs + n.outputs for n in nodes if n.custom_options is not None)
        if subgraph or (self._is_delegated and (session.procedure.variables or not is_beside_custom)):
            raise BadData(
                f"{described} is kept only with experimental_preserve_all_tensors=True"
                + " or OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES" * (not subgraph)
            )
        return self._amending().intermediate(index, session)

    def _amending(self) -> "Amendments":
        """Has the next run apply them first. That keeps any check for them out of other programs' runs."""
        session = self.sessions[0]
        if session.is_ready and self._unamended_run is None:
            self._unamended_run, session.run = (
                session.run,
                partial(_call, weakref.WeakMethod(self._run_amended)),
            )
        return self._made_amendments()

    def _made_amendments(self) -> "Amendments":
        from nnapy.tflite.interpreter.amendments import Amendments  # most programs start without it

        self._amendments = self._amendments or Amendments(self.model, self._front_end)
        return self._amendments

    def _amended(self) -> Session:
        self._keep(0, self._made_amendments().applied(self.sessions[0]))
        self._unamended_run = None
        return self.sessions[0]

    def _run_amended(self) -> None:
        before, run = self.sessions[0], self._unamended_run
        assert run
        if (session := self._amended()) is before:
            session.run = run
        else:
            self._keep_earlier_state(session)
        session.run()

    def _keep_earlier_state(self, session: Session) -> None:
        """An intermediate is first read by running again, from the variables that the last run began with."""
        variables, state, run = session.procedure.variables, session.state, session.run
        if self._is_delegated or self._front_end.preserve_all or not variables:
            return
        earlier = self._made_amendments().earlier_state
        earlier.clear()

        def run_keeping_state() -> None:
            earlier[:] = [state.value(variable).copy() for variable in variables]
            run()

        session.run = run_keeping_state

    def _declared(self, index: int, subgraph: int) -> Tensor:
        subgraphs = self.file.subgraphs
        if not 0 <= operator.index(subgraph) < len(subgraphs):
            raise BadData(f"Invalid subgraph index {subgraph} exceeds max subgraph index {len(subgraphs)}")
        tensors = subgraphs[subgraph].tensors
        if not 0 <= operator.index(index) < len(tensors):
            raise BadData(f"Invalid tensor index {index} exceeds max tensor index {len(tensors)}")
        return tensors[index]


def _call(method: Callable[[], Any]) -> None:
    method()()
