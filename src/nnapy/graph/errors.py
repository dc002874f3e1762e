"""NNAPI's result codes, and one exception for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import ClassVar


class ResultCode(IntEnum):
    NO_ERROR = 0
    OUT_OF_MEMORY = 1
    INCOMPLETE = 2
    UNEXPECTED_NULL = 3
    BAD_DATA = 4
    OP_FAILED = 5
    BAD_STATE = 6
    UNMAPPABLE = 7
    OUTPUT_INSUFFICIENT_SIZE = 8
    UNAVAILABLE_DEVICE = 9
    MISSED_DEADLINE_TRANSIENT = 10
    MISSED_DEADLINE_PERSISTENT = 11
    RESOURCE_EXHAUSTED_TRANSIENT = 12
    RESOURCE_EXHAUSTED_PERSISTENT = 13
    DEAD_OBJECT = 14


class Error(Exception):
    """Any failure of nnapy. `code` is the result that NNAPI's C function would return."""

    code: ClassVar[ResultCode] = ResultCode.OP_FAILED

    @staticmethod
    def of(code: ResultCode, message: str) -> "Error":
        """The exception that stands for `code`."""
        return next(kind for kind in Error.__subclasses__() if kind.code == code)(message)

    def within(self, context: str) -> "Error":
        """This error, its message prefixed by where it happened."""
        self.args = (f"{context}: {self}",)
        return self

    @classmethod
    @contextmanager
    def raised_in(cls, context: str) -> Iterator[None]:
        """An error of this kind that leaves the block says where it happened."""
        try:
            yield
        except cls as error:
            raise error.within(context) from None


class OutOfMemory(Error, MemoryError):
    code = ResultCode.OUT_OF_MEMORY


class Incomplete(Error):
    code = ResultCode.INCOMPLETE


class UnexpectedNull(Error, TypeError):
    code = ResultCode.UNEXPECTED_NULL


class BadData(Error, ValueError):
    code = ResultCode.BAD_DATA


class OpFailed(Error, RuntimeError):
    code = ResultCode.OP_FAILED


class BadState(Error, RuntimeError):
    code = ResultCode.BAD_STATE


class Unmappable(Error):
    code = ResultCode.UNMAPPABLE


class OutputInsufficientSize(Error):
    code = ResultCode.OUTPUT_INSUFFICIENT_SIZE


class UnavailableDevice(Error):
    code = ResultCode.UNAVAILABLE_DEVICE


class MissedDeadlineTransient(Error, TimeoutError):
    code = ResultCode.MISSED_DEADLINE_TRANSIENT


class MissedDeadlinePersistent(Error, TimeoutError):
    code = ResultCode.MISSED_DEADLINE_PERSISTENT


class ResourceExhaustedTransient(Error):
    code = ResultCode.RESOURCE_EXHAUSTED_TRANSIENT


class ResourceExhaustedPersistent(Error):
    code = ResultCode.RESOURCE_EXHAUSTED_PERSISTENT


class DeadObject(Error):
    code = ResultCode.DEAD_OBJECT
