"""TFLite's NNAPI delegate, for our Interpreter and for LiteRT's."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nnapy import runtime
from nnapy.graph import BadData, Error, Preference, Priority, ResultCode
from nnapy.loading.options import CompileOptions, ModelOptions
from nnapy.tflite.delegate.core import DelegateCore

if TYPE_CHECKING:
    from nnapy.tflite.delegate.litert.host import Host

UNDEFINED = -1

Member = TypeVar("Member", Preference, Priority)


class NnApiDelegate:
    """Chooses the device and the options. Timeouts are in seconds, and 0 partitions means no limit."""

    def __init__(
        self,
        *,
        execution_preference: int | str | None = None,
        accelerator_name: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        model_token: str | None = None,
        use_nnapi_cpu: bool = False,
        max_delegated_partitions: int = 3,
        allow_fp16: bool = False,
        execution_priority: int | str | None = None,
        compilation_timeout: float | None = None,
        execution_timeout: float | None = None,
        loop_timeout: float | None = None,
    ) -> None:
        for name, amount in (
            ("max_delegated_partitions", max_delegated_partitions),
            ("compilation_timeout", compilation_timeout),
            ("execution_timeout", execution_timeout),
            ("loop_timeout", loop_timeout),
        ):
            if amount is not None and not amount >= 0:
                raise BadData(f"{name} must not be negative, and is {amount}")
        compiling = CompileOptions(
            timeout=compilation_timeout or None,
            preference=_member(Preference.FAST_SINGLE_ANSWER, execution_preference),
            priority=_member(Priority.DEFAULT, execution_priority),
            cache_dir=cache_dir,
            cache_token=hashlib.sha256(model_token.encode()).digest() if model_token else None,
        )
        self._core = DelegateCore(
            accelerator=runtime.device(accelerator_name) if accelerator_name else None,
            use_reference=use_nnapi_cpu,
            most_partitions=max_delegated_partitions or None,
            options=ModelOptions(compiling, allow_fp16, loop_timeout, execution_timeout or None),
        )
        self._host: Host | None = None

    @property
    def handle(self) -> int:
        """The address of the native TfLiteDelegate."""
        self._core.check_open()
        if self._host is None:
            from nnapy.tflite.delegate.litert.host import Host

            self._host = Host(self._core)
        return self._host.address

    def _get_native_delegate_pointer(self) -> int:
        """All that LiteRT asks of a delegate."""
        return self.handle

    @property
    def errno(self) -> ResultCode:
        """The result code of the last NNAPI call that failed, or 0."""
        self._core.check_open()
        return self._core.errno

    @property
    def has_errors(self) -> bool:
        return self.errno != ResultCode.NO_ERROR

    def close(self) -> None:
        """Ends all use of the delegate, including by the interpreters that were given it."""
        self._core.is_closed = True

    def __enter__(self) -> Self:
        self._core.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def options_for(
    delegates: Sequence[NnApiDelegate], threads: int, devices: Sequence[str] | None
) -> ModelOptions:
    """The options of an Interpreter of ours that was given `delegates`."""
    for delegate in delegates:
        if not isinstance(delegate, NnApiDelegate):
            raise BadData(f"only an NnApiDelegate can be used here, not {type(delegate).__name__}")
    if len(delegates) > 1:
        raise BadData(f"one NnApiDelegate can be used at a time, not {len(delegates)}")
    return delegates[0]._core.options(threads, devices)


class DelegateNotLoaded(BadData, OSError):
    """Programs that fall back from a missing delegate catch a ValueError or an OSError."""


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1")


_PARSERS: dict[str, Callable[[str], Any]] = {
    "use_nnapi_cpu": _flag,
    "allow_fp16": _flag,
    "max_delegated_partitions": int,
    "compilation_timeout": float,
    "execution_timeout": float,
    "loop_timeout": float,
}


class Delegate(NnApiDelegate):
    """An NnApiDelegate, for a library with "nnapi" in its name. `options` may be given as strings."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        try:
            if "nnapi" not in os.path.basename(library).lower():
                raise ValueError("nnapy cannot host a native delegate; its accelerators are drivers")
            parsed: dict[str, Any] = {k: _PARSERS.get(k, str)(str(v)) for k, v in (options or {}).items()}
            super().__init__(**parsed)
        except (Error, TypeError, ValueError) as error:
            raise DelegateNotLoaded(f"Failed to load delegate from {library}\n{error}") from None


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


def _member(default: Member, given: int | str | None) -> Member:
    """The member of `default`'s enumeration with this number or name."""
    if given is None or str(given).upper() in (str(UNDEFINED), "UNDEFINED"):
        return default
    members = type(default).__members__
    for name, member in members.items():
        if str(given).upper() in (name, str(member.value)):
            return member
    raise BadData(f"{given!r} is no {type(default).__name__.lower()}: choose from {', '.join(members)}")
