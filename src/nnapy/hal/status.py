"""What a driver answers, with the numbers of Android's HAL."""

from enum import IntEnum

from nnapy.graph import Error, OpFailed, ResultCode


class Status(IntEnum):
    NONE = 0
    DEVICE_UNAVAILABLE = 1
    GENERAL_FAILURE = 2
    OUTPUT_INSUFFICIENT_SIZE = 3
    INVALID_ARGUMENT = 4
    MISSED_DEADLINE_TRANSIENT = 5
    MISSED_DEADLINE_PERSISTENT = 6
    RESOURCE_EXHAUSTED_TRANSIENT = 7
    RESOURCE_EXHAUSTED_PERSISTENT = 8
    DEAD_OBJECT = 10000

    @property
    def code(self) -> ResultCode:
        """The result that this status stands for, from a driver of feature level 3 or later."""
        return ResultCode[_RENAMED.get(self.name, self.name)]

    def error(self, message: str = "") -> Error:
        """The exception for a driver to raise in order to answer with this failure."""
        return Error.of(self.code, message or f"it answered {self.name}")

    @staticmethod
    def of(error: BaseException) -> "Status":
        if isinstance(error, MemoryError):
            return Status.RESOURCE_EXHAUSTED_TRANSIENT
        code = error.code if isinstance(error, Error) else None
        return next((status for status in Status if status.code == code), Status.GENERAL_FAILURE)


_RENAMED = {
    "NONE": "NO_ERROR",
    "DEVICE_UNAVAILABLE": "UNAVAILABLE_DEVICE",
    "GENERAL_FAILURE": "OP_FAILED",
    "INVALID_ARGUMENT": "BAD_DATA",
}


def raise_unless_none(status: object, message: str) -> None:
    if not isinstance(status, Status):
        raise OpFailed(f"it answered {status!r}, which is not a Status")
    if status is not Status.NONE:
        raise status.error(f"{message} ({status.name})" if message else "")


def describe(error: BaseException) -> str:
    """The message of `error`, with its kind unless it is one of ours."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
