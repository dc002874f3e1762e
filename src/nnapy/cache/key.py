"""Cache keys: a hash of all that decides what a graph compiles to."""

import functools
import io
import marshal
import os
import pickle
from typing import Any

import numpy as np
from blake3 import blake3

from nnapy.cache.digests import array_digest, digests_of
from nnapy.graph import Array, Graph, Op
from nnapy.graph.backing import large_constants

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# These decide only which graphs are compiled.
_CALLERS = {
    os.path.join(_PACKAGE, name) for name in ("capi", "cli", "loading", "predicting", "runtime", "testing")
}


def graph_key(graph: Graph, *context: str, afresh: bool = False) -> bytes:
    """32 bytes that stand for the graph's content, the context and this version of nnapy's code.

    Tensor names, and operands that nothing uses, make no difference. A model file's constants are read only
    for their first key, unless `afresh`.
    """
    try:
        arrays = [array for array in large_constants(graph) if not array.dtype.hasobject]
        known = {id(pair[0]): pair for pair in zip(arrays, digests_of(arrays, afresh), strict=True)}
        return _Describer(known).digest((code_version(), context, graph))
    except (pickle.PicklingError, AttributeError, TypeError):
        # An attribute such as a lambda has no description that holds in another process.
        return os.urandom(32)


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
            elif value.dtype.hasobject:
                self._digests[id(value)] = value, _Describer({}).digest((value.shape, value.tolist()))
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
