"""`nnapy.load`: a model as a function that threads and processes can share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.graph.backing import held, reclaim
from nnapy.hal import Driver
from nnapy.loading import Declared, ProcedureGraph, front_end_for
from nnapy.loading.opened import OpenModel
from nnapy.loading.options import CompileOptions, ModelOptions
from nnapy.loading.session import Session
from nnapy.loading.shapes import InputShapes
from nnapy.loading.source import Origin, Source
from nnapy.runtime.checks import converted
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.planning import Plan


def load(
    model: Origin,
    *,
    signature: str | None = None,
    allow_fp16: bool = False,
    loop_timeout: float | None = None,
    **options: Unpack[CompileOptions],
) -> "LoadedModel":
    """The model at a path or in bytes, ready to call. `options` are those of `Compilation`."""
    source, settings = Source(model), ModelOptions(options, allow_fp16, loop_timeout)
    return LoadedModel(OpenModel(source, source.read(front_end_for), settings), signature)


class LoadedModel:
    """One signature of a model. Calls run side by side, or one at a time if the model has variables."""

    def __init__(self, model: OpenModel, key: str | None) -> None:
        self._model, self.front_end = model, model.front_end
        entry = self.entry_point = self.front_end.entry_point(key)
        self.signatures, self.signature = self.front_end.signatures, entry.key or None
        self._cache = model.cache(entry.procedure)
        graph, self.variables, inputs, outputs = self._cache.procedure
        # Each call borrows a session, and makes one if none is idle.
        self._idle = model.idle_sessions.setdefault(entry.procedure, [])
        self._inputs = {name: port.tensor for name, port in entry.inputs.items()}
        self._outputs = {name: port.tensor for name, port in entry.outputs.items()}
        self.inputs = self._described("inputs", entry.inputs, inputs, graph.parameters, ())
        self.outputs = self._described("outputs", entry.outputs, outputs, graph.results, ())
        # The file's length of 1 for an open axis other than the batch may be one that cannot run.
        if not any(None in port.pattern[1:] for port in entry.inputs.values()):
            shapes = self._cache.output_shapes(self._shapes())
            self.outputs = self._described("outputs", entry.outputs, outputs, graph.results, shapes)

    def _described(
        self,
        side: str,
        named: Mapping[str, Declared],
        ports: Sequence[Declared],
        operands: Sequence[Operand],
        inferred: Sequence[Shape | None],
    ) -> dict[str, Operand]:
        """Each with its inferred shape, or else the declared one."""
        by_tensor = dict(zip((port.tensor for port in ports), operands, strict=False))
        if stray := [name for name, port in named.items() if port.tensor not in by_tensor]:
            raise BadData(f"signature {self.signature!r} names {stray}, which are not {side} of its subgraph")
        shapes = {
            port.tensor: shape for port, shape in zip(ports, inferred, strict=False) if shape is not None
        }
        return {
            name: by_tensor[port.tensor]._replace(
                name=name, shape=shapes.get(port.tensor, port.shape), value=None
            )
            for name, port in named.items()
        }

    @property
    def procedure(self) -> ProcedureGraph:
        return self._cache.procedure

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The one output, or a dictionary if there are several."""
        outputs = self.run(*inputs, **named)
        return outputs.popitem()[1] if len(outputs) == 1 else outputs

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Array]:
        """The outputs by name. Inputs are given in the order of `inputs`, or by name."""
        values = self._ordered(inputs, named) if named or len(inputs) != len(self._inputs) else inputs
        if self.variables:
            with self._model.state_lock():
                return self._compute(values)
        return self._compute(values)

    def _compute(self, values: Sequence[Any]) -> dict[str, Array]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._model.new_session(self.entry_point.procedure)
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
        return self if key == self.signature else LoadedModel(self._model, key)

    def compilation(self, *shapes: Shape) -> Compilation:
        """The compilation for inputs of these shapes, or of the file's. Variables follow the inputs."""
        return self._cache.compilation_for(self._shapes(*shapes))

    def plan(self, *shapes: Shape) -> Plan:
        """Makes ready the code that a call with these shapes, or the file's, runs. Says what runs where."""
        self._cache.output_shapes(self._shapes(*shapes))
        return self._cache.serving(self._shapes(*shapes)).plan

    def _shapes(self, *shapes: Shape) -> InputShapes:
        given = dict(zip(self._inputs.values(), shapes, strict=True)) if shapes else {}
        inputs = (tuple(given.get(port.tensor, port.shape)) for port in self._cache.procedure.inputs)
        return (*inputs, *(self._model.state.value(variable).shape for variable in self.variables))

    def reset(self) -> None:
        """Returns every variable to its value after loading."""
        with self._model.state_lock():
            self._model.state.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """The file's bytes and the options. Neither code nor variables travel."""
        settings = self._model.options
        options = settings.compiling.copy()
        if devices := options.get("devices"):
            listed = [devices] if isinstance(devices, Driver | str) else devices
            options["devices"] = [device if isinstance(device, str) else device.name for device in listed]
        again = partial(load, allow_fp16=settings.allow_fp16, loop_timeout=settings.loop_timeout, **options)
        with held(content := self._model.source.content):
            reclaim(content)
            return partial(again, signature=self.signature), (bytes(content),)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side.values())) for side in (self.inputs, self.outputs))
        return f"<LoadedModel ({inputs}) -> {outputs}>"


def _converted(value: Any, name: str, operand: Operand) -> Array:
    """`value` in the input's type. Python's numbers convert if they fit; an array's type must match."""
    try:
        array = np.asarray(value)
        if array.dtype.newbyteorder("=") == operand.dtype:
            return array.astype(operand.dtype, copy=False)
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            return converted(array, operand.dtype)
    except ValueError as error:
        raise BadData(f"input {name!r} must be an array of {operand.dtype}: {error}") from None
    raise BadData(f"input {name!r} must be {operand.dtype}, not {array.dtype}")
