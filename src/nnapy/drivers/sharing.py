"""Finds an image's constants in the packs that exist, and makes a pack of the rest.

A pack starts with an index: the number of its constants, the digest of each, and where each starts.
Its constants lie in the order in which the image that made it uses them, which prefetching counts on.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
from blake3 import blake3

from nnapy.cache import DiskCache
from nnapy.drivers.weights import WeightPack, Weights, loaded_pack, packs_in_use
from nnapy.graph import Array
from nnapy.hal.memory import CACHE_LINE
from nnapy.hal.pages import allocate, in_parallel

# Fewer bytes than this are not worth a file, nor a visit to one.
LEAST_SHARED_BYTES = 32 << 10
# Using any of a pack means checking all of it, and keeping all of it.
LEAST_SHARE = 1 / 16
_PACK_PREFIX = b"\0\0\0\0\0\0\0\1"
_DIGEST_BYTES = 32

# Where each constant starts, by its digest.
Index = Mapping[bytes, int]
Source = TypeVar("Source")


def gathered(constants: Sequence[Array], margin: int, cache: DiskCache) -> Weights:
    """Each of these arrays of bytes, on a cache line, with `margin` readable bytes before and after it."""
    total = sum(map(len, constants))
    digests = in_parallel(lambda constant: blake3(constant.data).digest(), constants, total)
    missing, places = dict(zip(digests, constants, strict=True)), {}
    packs: list[WeightPack] = []

    def take(pack: WeightPack, index: Index) -> None:
        for digest in index.keys() & missing.keys():
            places[digest] = len(packs), index[digest], index[digest] + len(missing.pop(digest))
        packs.append(pack)

    if total >= LEAST_SHARED_BYTES:
        # Processes that compile at once would otherwise each miss the other's pack.
        with cache.exclusively() if cache.max_bytes else nullcontext():
            for key in worth_using(_offers(cache, missing, margin), missing):
                if pack := loaded_pack(cache, key):
                    take(pack, _usable(pack.content, missing, margin))
            if sum(map(len, missing.values())) >= LEAST_SHARED_BYTES:
                take(*_new_pack(missing, margin, cache))
    index, parts = laid_end_to_end(missing, CACHE_LINE, margin)
    take(WeightPack(_joined(parts)), index)
    return Weights(packs, [places[digest] for digest in digests], digests)


def worth_using(
    offers: Iterable[tuple[Source, int, Index]], missing: Mapping[bytes, Array]
) -> Iterator[Source]:
    """Of sources with their sizes, the best first. The caller takes what each gives out of `missing`."""

    def gain(index: Index) -> int:
        return sum(len(missing[digest]) for digest in index.keys() & missing.keys())

    for source, size, index in sorted(offers, key=lambda offer: (-gain(offer[2]), offer[1])):
        if gain(index) >= max(LEAST_SHARED_BYTES, LEAST_SHARE * size):
            yield source


def laid_end_to_end(
    constants: Mapping[bytes, Array], alignment: int, margin: int = 0
) -> tuple[dict[bytes, int], list[Array]]:
    """Where each starts, and the bytes of all, between two margins of zeros."""
    size = margin + -margin % alignment
    starts, parts = {}, [np.zeros(size, np.uint8)]
    for digest, constant in constants.items():
        padding = -len(constant) % alignment
        starts[digest] = size
        parts += [constant, np.zeros(padding, np.uint8)]
        size += len(constant) + padding
    return starts, [*parts, parts[0]]


def _offers(
    cache: DiskCache, wanted: Mapping[bytes, Array], margin: int
) -> Iterator[tuple[bytes, int, Index]]:
    in_use = {pack.key: pack.content for pack in packs_in_use.all()}
    for key in sorted({*in_use, *cache.keys(_PACK_PREFIX)}):
        content = in_use[key] if key in in_use else np.frombuffer(cache.glimpse(key), np.uint8)
        yield key, len(content), _usable(content, wanted, margin)


def _usable(content: Array, wanted: Mapping[bytes, Array], margin: int) -> Index:
    """That part of a pack's index. The pack may be damaged."""
    count = int.from_bytes(content[:8].tobytes(), "little")
    if 8 + count * (_DIGEST_BYTES + 8) > len(content):
        return {}
    digests = content[8:][: count * _DIGEST_BYTES].view(f"V{_DIGEST_BYTES}").tolist()
    starts = content[8 + count * _DIGEST_BYTES :][: count * 8].view("<i8").tolist()
    return {
        digest: start
        for digest, start in zip(digests, starts, strict=True)
        if digest in wanted and margin <= start <= len(content) - len(wanted[digest]) - margin
    }


def _new_pack(constants: Mapping[bytes, Array], margin: int, cache: DiskCache) -> tuple[WeightPack, Index]:
    first = 8 + len(constants) * (_DIGEST_BYTES + 8)
    first += -first % CACHE_LINE
    offsets, parts = laid_end_to_end(constants, CACHE_LINE, margin)
    starts = first + np.array(list(offsets.values()), "<i8")
    head = b"".join([len(constants).to_bytes(8, "little"), *constants, starts.tobytes()]).ljust(first, b"\0")
    key, parts = _PACK_PREFIX + blake3(head).digest(), [np.frombuffer(head, np.uint8), *parts]
    # Mapping what was just stored lets processes share its pages.
    stored = loaded_pack(cache, key) if cache.store(key, parts) else None
    pack = stored or packs_in_use.add(key, WeightPack(_joined(parts), key))
    return pack, dict(zip(constants, starts.tolist(), strict=True))


def _joined(parts: Sequence[Array]) -> Array:
    return np.concatenate(parts, out=allocate(sum(map(len, parts))))
