"""Checks on the settings that compilations and executions share."""

import operator
import time
from collections.abc import Sequence
from enum import Enum
from typing import TypeVar

from nnapy.graph import BadData
from nnapy.graph.errors import MissedDeadlinePersistent
from nnapy.ops.control import DEFAULT_LOOP_TIMEOUT_NS, MAXIMUM_LOOP_TIMEOUT_NS, TimeLimits

Code = TypeVar("Code", bound=Enum)
_END_OF_TIME_NS = 2**63 - 1


def member(kind: type[Code], value: object) -> Code:
    try:
        return kind(value)
    except ValueError:
        allowed = ", ".join(f"{each.name} ({each.value!r})" for each in kind)
        raise BadData(f"the {kind.__name__.lower()} must be one of {allowed}, not {value!r}") from None


def position_in(items: Sequence[object], index: int, noun: str) -> int:
    if not 0 <= operator.index(index) < len(items):
        raise BadData(f"there is no {noun} {index}: the model has {len(items)}")
    return index


def nanoseconds(seconds: float) -> int:
    if not seconds >= 0:
        raise BadData(f"a timeout must be zero or more seconds, not {seconds}")
    return round(min(seconds * 1e9, _END_OF_TIME_NS))


def deadline_in(seconds: float | None) -> int | None:
    """As in NNAPI, a timeout of zero is none."""
    return min(time.monotonic_ns() + nanoseconds(seconds), _END_OF_TIME_NS) if seconds else None


def loop_nanoseconds(seconds: float | None) -> int:
    return DEFAULT_LOOP_TIMEOUT_NS if seconds is None else min(nanoseconds(seconds), MAXIMUM_LOOP_TIMEOUT_NS)


def check_not_late(limits: TimeLimits) -> None:
    if limits.deadline is not None and time.monotonic_ns() > limits.deadline:
        raise MissedDeadlinePersistent("the deadline passed before the execution could begin")
