"""Checks on the plain arguments that the runtime's objects share: numbers, shapes, codes and times."""

import operator
import time
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import SupportsIndex, TypeVar

import numpy as np

from nnapy.graph import Array, BadData, DType, Error
from nnapy.graph.errors import MissedDeadlinePersistent, UnexpectedNull
from nnapy.graph.limits import DEFAULT_LOOP_TIMEOUT_NS, MAXIMUM_LOOP_TIMEOUT_NS, TimeLimits

Code = TypeVar("Code", bound=Enum)
_END_OF_TIME_NS = 2**63 - 1
# For each kind of NumPy type, the kinds that convert to it.
_CONVERTIBLE = {"b": "biu", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


def wrong_kind(what: str, wanted: str, given: object) -> Error:
    if given is None:
        return UnexpectedNull(f"{what} cannot be None")
    return BadData(f"{what} must be {wanted}, not {type(given).__name__}")


def integer(value: SupportsIndex, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadData(f"{what} must be an integer, not {value!r}") from None


def converted(array: Array, dtype: DType) -> Array:
    """Floats may be rounded, but any other value must be kept exactly."""
    if array.dtype == dtype:
        return array
    if array.size and array.dtype.kind not in _CONVERTIBLE.get(dtype.kind, ""):
        raise BadData(f"the value must hold stored values of type {dtype}, not {array.dtype}")
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    lost = np.isinf(result) & np.isfinite(array) if dtype.kind in "fc" else result != array
    if lost.any():
        raise BadData(f"the value {array[lost][0]} does not fit in {dtype}")
    return result


def partial_shape(given: Iterable[SupportsIndex | None]) -> tuple[int | None, ...]:
    """None is an unknown dimension."""
    try:
        shape = tuple([length if length is None else operator.index(length) for length in given])
    except TypeError:
        raise BadData(f"a shape must be a sequence of integers, not {given!r}") from None
    if min(filter(None, shape), default=0) < 0:
        raise BadData(f"a shape cannot be negative: {list(shape)}")
    return shape


def member(kind: type[Code], value: object) -> Code:
    try:
        return kind(value)
    except ValueError:
        allowed = ", ".join(f"{each.name} ({each.value!r})" for each in kind)
        raise BadData(f"the {kind.__name__.lower()} must be one of {allowed}, not {value!r}") from None


def position_in(items: Sequence[object], index: int, noun: str) -> int:
    try:
        if 0 <= operator.index(index) < len(items):
            return index
    except TypeError:
        pass
    raise BadData(f"there is no {noun} {index!r}: the model has {len(items)}")


def nanoseconds(seconds: float) -> int:
    try:
        if seconds >= 0:
            return round(min(seconds * 1e9, _END_OF_TIME_NS))
    except TypeError:
        pass
    raise BadData(f"a timeout must be zero or more seconds, not {seconds!r}")


def deadline_in(seconds: float | None) -> int | None:
    """As in NNAPI, a timeout of zero is none."""
    return min(time.monotonic_ns() + nanoseconds(seconds), _END_OF_TIME_NS) if seconds else None


def loop_nanoseconds(seconds: float | None) -> int:
    return DEFAULT_LOOP_TIMEOUT_NS if seconds is None else min(nanoseconds(seconds), MAXIMUM_LOOP_TIMEOUT_NS)


def check_not_late(limits: TimeLimits) -> None:
    if limits.deadline is not None and time.monotonic_ns() > limits.deadline:
        raise MissedDeadlinePersistent("the deadline passed before the execution could begin")
