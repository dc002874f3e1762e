"""Cache keys: a hash of all that decides what a graph compiles to."""

import functools
import io
import os
import pickle
from _blake2 import blake2b  # hashlib would load OpenSSL, for a tenth of a warm start
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from nnapy.graph import Array, Graph, Op

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Larger constants are weights, where BLAKE2 would take most of a warm load's time.
_BULK_BYTES = 4096


def graph_key(graph: Graph, *context: str) -> bytes:
    """32 bytes that stand for the graph's content, the context and this version of nnapy's code.

    Tensor names, and operands that nothing uses, make no difference.
    """
    try:
        return _Describer({}).digest((code_version(), context, graph))
    except (pickle.PicklingError, AttributeError, TypeError):
        # An attribute such as a lambda has no description that holds in another process.
        return os.urandom(32)


@functools.cache
def code_version() -> bytes:
    """Changes when a source file does, judged as Python judges its own bytecode: by size and time."""
    return xxhash.xxh3_128_digest(ascii(sorted(_sources(_PACKAGE))).encode())


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


class _Describer(pickle.Pickler):
    """Writes any attribute unambiguously, at the speed of C. The result is hashed and never read."""

    def __init__(self, digests: dict[int, tuple[object, bytes]]) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        # Without the memo, equal values give equal bytes whether or not they are the same object.
        self.fast = True
        # Shared subgraphs and weights are hashed once. Holding each keeps its id from being reused.
        self._digests = digests

    def digest(self, value: object) -> bytes:
        self.dump(value)
        return blake2b(self._stream.getbuffer(), digest_size=32).digest()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Op):
            return type(value), (value.attributes,)
        if isinstance(value, Graph | np.ndarray):
            return bytes, (self._digest_once(value),)
        return NotImplemented

    def _digest_once(self, value: Graph | Array) -> bytes:
        if id(value) not in self._digests:
            content = _graph_content(value) if isinstance(value, Graph) else _array_content(value)
            self._digests[id(value)] = value, _Describer(self._digests).digest(content)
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


def _array_content(array: Array) -> object:
    if array.dtype.hasobject:
        content = array.tolist()
    elif array.nbytes <= _BULK_BYTES:
        content = array.tobytes()
    else:
        content = xxhash.xxh3_128_digest(array.ravel().view(np.uint8).data)
    return array.dtype.str, array.shape, content
