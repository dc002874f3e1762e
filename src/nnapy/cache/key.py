"""Cache keys: a hash of all that decides what a graph compiles to."""

import functools
import io
import marshal
import os
import pickle
from typing import Any

import numpy as np
from blake3 import blake3

from nnapy.graph import Array, Graph, Op
from nnapy.graph.backing import Reclaimable, held, large_constants, owner_of
from nnapy.hal.pages import in_parallel

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# These decide only which graphs are compiled.
_CALLERS = {
    os.path.join(_PACKAGE, name) for name in ("capi", "cli", "loading", "predicting", "runtime", "testing")
}


def graph_key(graph: Graph, *context: str) -> bytes:
    """32 bytes that stand for the graph's content, the context and this version of nnapy's code.

    Tensor names, and operands that nothing uses, make no difference.
    """
    try:
        return _Describer(_digests(large_constants(graph))).digest((code_version(), context, graph))
    except (pickle.PicklingError, AttributeError, TypeError):
        # An attribute such as a lambda has no description that holds in another process.
        return os.urandom(32)


def _digests(arrays: list[Array]) -> dict[int, tuple[Any, bytes]]:
    """By `id`. A model file's constants are read for its first key only."""
    passing: dict[object, bytes] = {}
    homes = []
    for array in arrays:
        memo = owner.digests if isinstance(owner := owner_of(array), Reclaimable) else passing
        homes.append((array, memo, (array.ctypes.data, array.dtype, array.shape, array.strides)))
    new = {view: (array, memo) for array, memo, view in homes if view not in memo}
    read = [array for array, _ in new.values()]
    with held(*read):
        digests = in_parallel(array_digest, read, sum(array.nbytes for array in read))
    for (view, (_, memo)), digest in zip(new.items(), digests, strict=True):
        memo[view] = digest
    return {id(array): (array, memo[view]) for array, memo, view in homes}


@functools.cache
def code_version() -> bytes:
    """Changes when a source file does, judged as Python judges its own bytecode: by size and time."""
    return blake3(marshal.dumps(sorted(_sources(_PACKAGE)), 2)).digest()


def _sources(folder: str) -> list[tuple[str, int, int]]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                found.append((entry.path, status.st_size, status.st_mtime_ns))
            elif entry.is_dir() and entry.path not in _CALLERS and entry.name != "__pycache__":
                found += _sources(entry.path)
    return found


class _Describer(pickle.Pickler):
    """Writes any attribute unambiguously, at the speed of C. The result is hashed and never read."""

    def __init__(self, digests: dict[int, tuple[Any, bytes]]) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        # Without the memo, equal values give equal bytes whether or not they are the same object.
        self.fast = True
        # Shared subgraphs and weights are hashed once. Holding each keeps its id from being reused.
        self._digests = digests

    def digest(self, value: object) -> bytes:
        self.dump(value)
        return blake3(self._stream.getbuffer()).digest()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Op):
            return type(value), (value.attributes,)
        if isinstance(value, Graph | np.ndarray):
            return bytes, (self._digest_once(value),)
        return NotImplemented

    def _digest_once(self, value: Graph | Array) -> bytes:
        if id(value) not in self._digests:
            if isinstance(value, Graph):
                self._digests[id(value)] = value, _Describer(self._digests).digest(_graph_content(value))
            else:
                self._digests[id(value)] = value, array_digest(value)
        return self._digests[id(value)][1]


def _graph_content(graph: Graph) -> object:
    used = {*graph.inputs, *graph.outputs}
    for operation in graph.operations:
        used.update(operation.reads, operation.outputs)
    operands = []
    for index in sorted(used):
        dtype, shape, quantization, value, _name, *rest = graph.operands[index]
        operands.append((index, dtype.str, shape, quantization and tuple(quantization), value, rest))
    return operands, [tuple(step) for step in graph.operations], graph.inputs, graph.outputs, graph.relaxed


def array_digest(array: Array) -> bytes:
    digest = blake3(f"{array.dtype.str}{array.shape}".encode())
    if array.dtype.hasobject:
        return digest.update(_Describer({}).digest(array.tolist())).digest()
    return digest.update(array.ravel().view(np.uint8).data).digest()
