"""The digests of large constants. Hashing is most of a warm start, so a model file's are remembered."""

import marshal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from blake3 import blake3

from nnapy.cache.disk import DiskCache
from nnapy.graph import Array
from nnapy.graph.backing import Reclaimable, held, owner_of
from nnapy.hal.pages import in_parallel


def array_digest(array: Array) -> bytes:
    return (
        blake3(f"{array.dtype.str}{array.shape}".encode()).update(array.ravel().view(np.uint8).data).digest()
    )


def digests_of(arrays: list[Array], afresh: bool) -> list[bytes]:
    passing: dict[object, bytes] = {}
    homes = []
    for array in arrays:
        owner = None if afresh else owner_of(array)
        memo, base = (owner.digests, owner.address) if isinstance(owner, Reclaimable) else (passing, 0)
        homes.append((array, memo, (array.ctypes.data - base, array.dtype.str, array.shape, array.strides)))
    new = {(id(memo), view): (array, memo, view) for array, memo, view in homes if view not in memo}
    read = [array for array, _, _ in new.values()]
    with held(*read):
        digests = in_parallel(array_digest, read, sum(array.nbytes for array in read))
    for (_, memo, view), digest in zip(new.values(), digests, strict=True):
        memo[view] = digest
    return [memo[view] for _, memo, view in homes]


@contextmanager
def remembered(cache: DiskCache, files: Iterable[Reclaimable]) -> Iterator[None]:
    """Gives the files the digests that earlier processes found, and stores any that are added inside."""
    before = []
    for file in files:
        key = blake3(file.version).digest()
        if not file.digests and (stored := cache.load(key)) is not None:
            file.digests.update(marshal.loads(stored))
        before.append((file, key, len(file.digests)))
    yield
    for file, key, count in before:
        # That a read-only cache lacks them is worth no warning.
        if len(file.digests) > count and not cache.problem():
            cache.store(key, [marshal.dumps(file.digests.copy())])
