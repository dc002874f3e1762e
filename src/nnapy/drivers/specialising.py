"""What the compiling drivers share: code for each shape of the inputs, and its form in the disk cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from nnapy.cache import DiskCache, graph_key
from nnapy.cache.digests import remembered
from nnapy.compiler.support import parameter_inputs
from nnapy.drivers.weights import Weights, loaded_image, store_image
from nnapy.graph import Array, DType, Graph, Shape
from nnapy.graph.backing import Reclaimable, held, owner_of
from nnapy.hal import PreparedModel, PrepareOptions
from nnapy.ops.evaluate import specialize

KEPT_SPECIALISATIONS = 32
_PRIVATE_MEMORY = (np.ndarray, bytes, Reclaimable)
Loaded = TypeVar("Loaded", covariant=True)


class InputKey(NamedTuple):
    """All that the code for an input depends on."""

    shape: tuple[int | None, ...]  # None where one code serves any length
    data: bytes | None = None  # set if the value decides an attribute

    def given(self, dtype: DType) -> Shape | Array:
        shape = cast(Shape, self.shape)
        return shape if self.data is None else np.frombuffer(self.data, dtype).reshape(shape)


# None stands for an omitted input.
InputKeys = tuple[InputKey | None, ...]
# Caches an image: its plain data, its constants, and the bytes that it may read around each of those.
Store = Callable[[tuple[Any, ...], Sequence[Array], int], Weights]


class CodeMaker(Protocol[Loaded]):
    """What is particular to one device."""

    # All that its code depends on, beside the graph.
    identity: str

    def compile(self, graph: Graph, store: Store) -> Loaded:
        """`graph` is static."""

    def load(self, fields: tuple[Any, ...], weights: Weights) -> Loaded: ...

    def dump(self, graph: Graph, form: str) -> str | None: ...


class SpecialisingModel(Generic[Loaded], PreparedModel):
    """Has code made at once if the graph admits only one shape of inputs, or else as each is first met."""

    holds_constants = True

    def __init__(
        self,
        graph: Graph,
        options: PrepareOptions,
        maker: CodeMaker[Loaded],
        parameters: set[int] | None = None,
    ) -> None:
        load = functools.partial(_loaded, graph, DiskCache(options.cache_dir), maker)
        self.graph, self._maker = graph, maker
        self._parameters = set(parameter_inputs(graph)) if parameters is None else parameters
        self._output_types = [graph.operands[index].dtype for index in graph.outputs]
        self._specialised = functools.lru_cache(KEPT_SPECIALISATIONS)(load)
        inputs = graph.parameters
        self._static: Loaded | None = None
        if not self._parameters and all(operand.is_static for operand in inputs):
            self._static = self._specialised(tuple(InputKey(operand.dims) for operand in inputs))

    def dump(self, form: str) -> str | None:
        with held(self.graph):
            return None if self._static is None else self._maker.dump(specialize(self.graph), form)

    def _executable(self, inputs: Sequence[Array | None]) -> Loaded:
        return self._specialised(
            tuple(
                None
                if array is None
                else InputKey(array.shape, array.tobytes() if place in self._parameters else None)
                for place, array in enumerate(inputs)
            )
        )


def _loaded(graph: Graph, cache: DiskCache, maker: CodeMaker[Loaded], keys: InputKeys) -> Loaded:
    with held(graph, restores=False) as owners:
        for owner in owners:
            owner.reclaim()
        with remembered(cache, owners):
            key = graph_key(graph, maker.identity, repr(keys))
        stored = loaded_image(cache, key)
        return maker.load(*stored) if stored else _compiled(graph, cache, maker, keys)


def _compiled(graph: Graph, cache: DiskCache, maker: CodeMaker[Loaded], keys: InputKeys) -> Loaded:
    from nnapy.drivers.sharing import gathered  # A warm start does without it.

    with held(graph):
        # What is stored under a key must be made from the bytes that were hashed.
        graph = _private(graph, {})
        key = graph_key(graph, maker.identity, repr(keys), afresh=True)

        def store(fields: tuple[Any, ...], constants: Sequence[Array], margin: int) -> Weights:
            weights = gathered(constants, margin, cache)
            if key == graph_key(graph, maker.identity, repr(keys)):
                store_image(cache, key, fields, weights)
            return weights

        return maker.compile(specialised_for(graph, keys), store)


def _private(graph: Graph, copies: dict[int, Any]) -> Graph:
    """With copies of the constants that another process could change, such as those of a mapped file."""

    def private(value: Any) -> Any:
        if id(value) not in copies:
            if isinstance(value, Graph):
                copies[id(value)] = _private(value, copies)
            elif isinstance(value, np.ndarray) and not isinstance(owner_of(value), _PRIVATE_MEMORY):
                copies[id(value)] = value.copy()
        return copies.get(id(value), value)

    operands = tuple(operand._replace(value=private(operand.value)) for operand in graph.operands)
    operations = tuple(
        each._replace(
            op=each.op.replace(**{name: private(value) for name, value in each.op.attributes.items()})
        )
        for each in graph.operations
    )
    return graph._replace(operands=operands, operations=operations)


def specialised_for(graph: Graph, keys: InputKeys) -> Graph:
    pairs = zip(keys, graph.parameters, strict=True)
    return specialize(graph, [key and key.given(operand.dtype) for key, operand in pairs])
