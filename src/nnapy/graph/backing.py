"""Constants whose memory is given back once a driver has packed its own copy.

The large constants of a model file are views of a `Reclaimable`. Whatever reads them does so inside `held`,
or after `keep`. Both cost next to nothing for constants in any other memory.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from nnapy.graph.graph import Graph
from nnapy.graph.operand import Array

# A constant of up to this size is never a view of a `Reclaimable`, and can always be read.
SMALL_BYTES = 4096
Constants = Graph | Array | memoryview | None


class Reclaimable(mmap.mmap):
    address: int
    # Names the file, its last change and its checksums.
    version: bytes
    # Of the views that have been hashed, which need not be read again for that.
    digests: dict[object, bytes]

    def hold(self) -> None:
        """Keeps the memory from being given back, until `let_go`."""
        raise NotImplementedError

    def restore(self, views: Sequence[Array | memoryview]) -> None:
        """Makes their bytes what they first were. Raises BadState if they are lost."""
        raise NotImplementedError

    def let_go(self) -> None:
        raise NotImplementedError

    def reclaim(self) -> None:
        """Gives the memory back as soon as nothing holds it."""
        raise NotImplementedError


def owner_of(view: object) -> object:
    """What holds the memory of an array or a memoryview."""
    while isinstance(view, np.ndarray) and view.base is not None:
        view = view.base
    return owner_of(view.obj) if isinstance(view, memoryview) else view


def large_constants(graph: Graph) -> list[Array]:
    """Those of its subgraphs too."""
    graphs, seen = [graph], {id(graph)}
    for each in graphs:
        called = {id(inner): inner for op, _, _ in each.operations for inner in op.subgraphs()}
        graphs += [inner for key, inner in called.items() if key not in seen]
        seen.update(called)
    values = (operand.value for each in graphs for operand in each.operands)
    return [value for value in values if value is not None and value.nbytes > SMALL_BYTES]


@contextmanager
def held(*read: Constants, restores: bool = True) -> Iterator[Iterable[Reclaimable]]:
    """Without `restores` they cannot be read yet, but any number of `held` inside cost one copy at most."""
    with ExitStack() as stack:
        for owner, views in (owners := _owners(read)).items():
            owner.hold()
            stack.callback(owner.let_go)
            if restores:
                owner.restore(views)
        yield owners


def keep(*read: Constants) -> None:
    """Holds them for as long as they live."""
    with held(*read) as owners:
        for owner in owners:
            owner.hold()


def reclaim(*read: Constants) -> None:
    for owner in _owners(read):
        owner.reclaim()


def _owners(read: tuple[Constants, ...]) -> dict[Reclaimable, list[Array | memoryview]]:
    found: dict[Reclaimable, list[Array | memoryview]] = {}
    for each in read:
        for view in large_constants(each) if isinstance(each, Graph) else [each]:
            if view is not None and isinstance(owner := owner_of(view), Reclaimable):
                found.setdefault(owner, []).append(view)
    return found
