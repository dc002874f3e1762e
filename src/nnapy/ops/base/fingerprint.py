"""FarmHash's Fingerprint64, which LSH_PROJECTION is defined by, on many keys of one length at once."""

import numpy as np

from nnapy.graph import Array

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MODULUS = 1 << 64


def fingerprint64(keys: Array) -> Array:
    """The uint64 hash of each row of bytes. A row has at least four."""
    length = keys.shape[1]
    multiplier = (K2 + 2 * length) % MODULUS
    if length < 8:
        return _fold(length + (_word(keys, 0, 4) << 3), _word(keys, length - 4, 4), multiplier)
    if length <= 16:
        a, b = _word(keys, 0) + K2, _word(keys, length - 8)
        return _fold(_rotate(b, 37) * multiplier + a, (_rotate(a, 25) + b) * multiplier, multiplier)
    return _medium(keys, multiplier) if length <= 64 else _long(keys)


def _medium(keys: Array, multiplier: int) -> Array:
    length = keys.shape[1]
    a, b = _word(keys, 0) * (K1 if length <= 32 else K2), _word(keys, 8)
    c, d = _word(keys, length - 8) * multiplier, _word(keys, length - 16) * K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _fold(y, a + _rotate(b + K2, 18) + c, multiplier)
    if length <= 32:
        return z
    e, f = _word(keys, 16) * multiplier, _word(keys, 24)
    g, h = (y + _word(keys, length - 32)) * multiplier, (z + _word(keys, length - 24)) * multiplier
    return _fold(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, multiplier)


def _long(keys: Array) -> Array:
    length, seed = keys.shape[1], 81
    zero = np.zeros(len(keys), np.uint64)
    y = (zero + seed) * K1 + 113
    x, z = (zero + seed) * K2 + _word(keys, 0), _mix(y * K2 + 113) * K2
    v = w = (zero, zero)
    # The last block ends with the key, and so may overlap the one before it.
    for start in [*range(0, length - 64, 64), length - 64]:
        multiplier, weight = zero + K1, 1
        if start == length - 64:
            multiplier, weight = multiplier + ((z & 0xFF) << 1), 9
            w0 = w[0] + (length - 1) % 64
            v = (v[0] + w0, v[1])
            w = (w0 + v[0], w[1])
        x = (_rotate(x + y + v[0] + _word(keys, start + 8), 37) * multiplier) ^ (w[1] * weight)
        y = _rotate(y + v[1] + _word(keys, start + 48), 42) * multiplier
        y += v[0] * weight + _word(keys, start + 40)
        z = _rotate(z + w[0], 33) * multiplier
        v = _absorb(keys, start, v[1] * multiplier, x + w[0])
        w = _absorb(keys, start + 32, z + w[1], y + _word(keys, start + 16))
        x, z = z, x
    return _fold(
        _fold(v[0], w[0], multiplier) + _mix(y) * K0 + z, _fold(v[1], w[1], multiplier) + x, multiplier
    )


def _absorb(keys: Array, start: int, a: Array, b: Array) -> tuple[Array, Array]:
    """Mixes 32 bytes into two words."""
    first, last = a + _word(keys, start), _word(keys, start + 24)
    total = first + _word(keys, start + 8) + _word(keys, start + 16)
    return total + last, _rotate(b + first + last, 21) + _rotate(total, 44) + first


def _word(keys: Array, start: int, size: int = 8) -> Array:
    return np.ascontiguousarray(keys[:, start : start + size]).view(f"<u{size}")[:, 0].astype(np.uint64)


def _rotate(x: Array, bits: int) -> Array:
    return (x >> bits) | (x << (64 - bits))


def _mix(x: Array) -> Array:
    return np.asarray(x ^ (x >> 47))


def _fold(u: Array, v: Array, multiplier: Array | int) -> Array:
    return np.asarray(_mix((v ^ _mix((u ^ v) * multiplier)) * multiplier) * multiplier)
