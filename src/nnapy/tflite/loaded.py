"""`nnapy.load`: a model as a function that threads and processes can share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, Graph, Operand, Shape
from nnapy.hal import Driver
from nnapy.runtime import Compilation
from nnapy.runtime.compilation import Devices
from nnapy.tflite.backend import Backend
from nnapy.tflite.file.description import ModelFile, SignatureDef, Subgraph
from nnapy.tflite.file.source import Origin, Source
from nnapy.tflite.program import ProcessLock, Program
from nnapy.tflite.session import Session, known_shape
from nnapy.tflite.state import State


def load(
    model: Origin,
    *,
    threads: int = 1,
    devices: Devices | None = None,
    signature: str | None = None,
    allow_fp16: bool = False,
    **options: Any,
) -> "LoadedModel":
    """The .tflite model at a path or in bytes, ready to call. `options` are those of `Compilation`."""
    if isinstance(devices, Driver | str):
        devices = [devices]
    backend = Backend(allow_fp16, threads=threads, devices=devices, **options)
    return LoadedModel(_Shared(Source(model), backend), signature)


class _Shared:
    """What the signatures of one loaded file have in common."""

    def __init__(self, source: Source, backend: Backend) -> None:
        self.source, self.backend = source, backend
        self.state = State()
        self.state_lock = ProcessLock()
        self._pools: dict[int, tuple[Program, list[Session]]] = {}

    def pool(self, subgraph: int) -> tuple[Program, list[Session]]:
        """A program and its idle sessions. Each call borrows one, and makes one if there is none."""
        if subgraph not in self._pools:
            self._pools.setdefault(subgraph, (Program(self.source, subgraph, self.backend), []))
        return self._pools[subgraph]


class LoadedModel:
    """One signature of a model. Calls run side by side, or one at a time if the model has variables."""

    def __init__(self, shared: _Shared, key: str | None) -> None:
        self._shared = shared
        self.file = shared.source.file
        self.signatures = tuple(signature.key for signature in self.file.signatures)
        signature = chosen_signature(self.file, key)
        self.signature = signature.key or None
        program, self._idle = shared.pool(signature.subgraph)
        self._program = program
        self._inputs = _in_order(signature.inputs, program.subgraph.inputs)
        self._outputs = _in_order(signature.outputs, program.subgraph.outputs)
        if stray := [name for name, index in self._inputs.items() if index not in program.subgraph.inputs]:
            raise BadData(f"signature {signature.key!r} names {stray}, which are not inputs of its subgraph")
        if stray := [name for name, index in self._outputs.items() if index not in program.outputs]:
            raise BadData(f"signature {signature.key!r} names {stray}, which are not outputs of its subgraph")
        # The file's length of 1 for an open axis other than the batch may be one that cannot run.
        is_open = any(-1 in program.subgraph.tensors[i].shape_signature[1:] for i in self._inputs.values())
        graph = program.graph if is_open else self.compilation().graph
        self.inputs = _operands(graph, program.subgraph, self._inputs)
        self.outputs = _operands(graph, program.subgraph, self._outputs)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The one output, or a dictionary if there are several."""
        outputs = self.run(*inputs, **named)
        return outputs.popitem()[1] if len(outputs) == 1 else outputs

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Array]:
        """The outputs by name. Inputs are given in the order of `inputs`, or by name."""
        values = self._ordered(inputs, named) if named or len(inputs) != len(self._inputs) else inputs
        if self._program.variables:
            with self._shared.state_lock():
                return self._compute(values)
        return self._compute(values)

    def _compute(self, values: Sequence[Any]) -> dict[str, Array]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self._program, self._shared.state)
        try:
            if not (session.slots and all(map(session.fill, self._inputs.values(), values))):
                self._adapt(session, values)
            session.run()
            return {name: session.arrays[index].copy() for name, index in self._outputs.items()}
        finally:
            self._idle.append(session)

    def _adapt(self, session: Session, values: Sequence[Any]) -> None:
        """Converts the inputs, resizes `session` for them and fills it."""
        arrays = {
            index: _converted(value, name, self.inputs[name])
            for (name, index), value in zip(self._inputs.items(), values, strict=True)
        }
        try:
            for name, index in self._inputs.items():
                # A file declares no axes where the rank is unknown.
                if self.inputs[name].rank not in (0, arrays[index].ndim):
                    raise BadData("its rank cannot change")
                session.resize(index, arrays[index].shape)
            session.allocate()
        except BadData as error:
            given = (
                f"input {name!r} has the shape {list(arrays[index].shape)} where the model declares "
                f"{list(self.inputs[name].dims)}"
                for name, index in self._inputs.items()
                if arrays[index].shape != self.inputs[name].shape
            )
            context = ", ".join(given)
            raise (error.within(context) if context else error) from None
        for index, array in arrays.items():
            session.fill(index, array)

    def _ordered(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = list(self._inputs)
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            raise BadData(
                f"the model takes the inputs {names}, but got {len(inputs)} by position"
                + f" and {list(named)} by name" * bool(named)
            )
        return [*inputs, *(named[name] for name in names[len(inputs) :])]

    def __getitem__(self, key: str) -> "LoadedModel":
        """Another signature of the same model, which shares its variables."""
        return self if key == self.signature else LoadedModel(self._shared, key)

    def compilation(self, *shapes: Shape) -> Compilation:
        """The compilation for inputs of these shapes, or of the file's. Variables follow the inputs."""
        program, state = self._program, self._shared.state
        given = dict(zip(self._inputs.values(), shapes, strict=True)) if shapes else {}
        inputs = [tuple(given.get(i, program.subgraph.tensors[i].shape)) for i in program.subgraph.inputs]
        return program.compiled(inputs + [state.value(variable).shape for variable in program.variables])

    def reset(self) -> None:
        """Returns every variable to its value after loading."""
        with self._shared.state_lock():
            self._shared.state.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """The file's bytes and the options. Neither code nor variables travel."""
        backend = self._shared.backend
        options = dict(backend.options)
        options.update(allow_fp16=backend.allow_fp16, loop_timeout=backend.loop_timeout)
        if options["devices"] is not None:
            options["devices"] = [getattr(device, "name", device) for device in options["devices"]]
        return partial(load, signature=self.signature, **options), (self._shared.source.content(),)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side.values())) for side in (self.inputs, self.outputs))
        return f"<LoadedModel ({inputs}) -> {outputs}>"


def chosen_signature(file: ModelFile, key: str | None) -> SignatureDef:
    signatures = {signature.key: signature for signature in file.signatures}
    if key is not None and key not in signatures:
        raise BadData(f"the model has no signature {key!r}, only {list(signatures)}")
    if signatures:
        return signatures.get(key or "serving_default", file.signatures[0])
    main = file.subgraphs[0]
    return SignatureDef("", 0, _by_name(main, main.inputs), _by_name(main, main.outputs))


def _by_name(subgraph: Subgraph, indexes: Sequence[int]) -> dict[str, int]:
    """Tensors by name. Names may be empty or repeated, and then gain their position."""
    named: dict[str, int] = {}
    for position, index in enumerate(indexes):
        name = subgraph.tensors[index].name
        while not name or name in named:
            name += f"#{position}"
        named[name] = index
    return named


def _in_order(named: dict[str, int], order: Sequence[int]) -> dict[str, int]:
    positions = {index: position for position, index in enumerate(order)}
    return dict(sorted(named.items(), key=lambda item: positions.get(item[1], -1)))


def _operands(graph: Graph, subgraph: Subgraph, named: dict[str, int]) -> dict[str, Operand]:
    return {
        name: graph.operands[index]._replace(name=name, shape=known_shape(graph, subgraph, index), value=None)
        for name, index in named.items()
    }


def _converted(value: Any, name: str, operand: Operand) -> Array:
    """`value` in the input's type. Python's numbers convert if they fit; an array's type must match."""
    try:
        array = np.asarray(value)
        if array.dtype.newbyteorder("=") == operand.dtype:
            return array.astype(operand.dtype, copy=False)
        plain = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
        if plain and (array.dtype.kind in "biu" or array.dtype.kind == operand.dtype.kind == "f"):
            return np.array(value, operand.dtype)
    except (OverflowError, ValueError) as error:
        raise BadData(f"input {name!r} must be an array of {operand.dtype}: {error}") from None
    raise BadData(f"input {name!r} must be {operand.dtype}, not {array.dtype}")
