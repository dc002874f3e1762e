"""TFLite's NNAPI delegate, for our Interpreter and for LiteRT's."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nnapy import runtime
from nnapy.graph import Array, BadData, BadState, Error, Graph, Preference, Priority, ResultCode
from nnapy.hal import Driver
from nnapy.runtime import Compilation
from nnapy.runtime.discovery import REFERENCE, default_devices, is_cpu
from nnapy.tflite.backend import Backend

if TYPE_CHECKING:
    from nnapy.tflite.litert.host import Host

UNDEFINED = -1

Choice = TypeVar("Choice", Preference, Priority)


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
        self._core = DelegateCore(
            accelerator=runtime.device(accelerator_name) if accelerator_name else None,
            use_reference=use_nnapi_cpu,
            most_partitions=max_delegated_partitions or None,
            execution_timeout=execution_timeout or None,
            options={
                "allow_fp16": allow_fp16,
                "loop_timeout": loop_timeout,
                "timeout": compilation_timeout or None,
                "preference": _member(Preference.FAST_SINGLE_ANSWER, execution_preference),
                "priority": _member(Priority.DEFAULT, execution_priority),
                "cache_dir": cache_dir,
                "cache_token": hashlib.sha256(model_token.encode()).digest() if model_token else None,
            },
        )
        self._host: Host | None = None

    @property
    def handle(self) -> int:
        """The address of the native TfLiteDelegate."""
        self._core.check_open()
        if self._host is None:
            from nnapy.tflite.litert.host import Host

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


class DelegateCore:
    """The part of a delegate that interpreters hold on to."""

    def __init__(
        self,
        accelerator: Driver | None,
        use_reference: bool,
        most_partitions: int | None,
        execution_timeout: float | None,
        options: Mapping[str, Any],
    ) -> None:
        self.accelerator, self.use_reference = accelerator, use_reference
        self.most_partitions, self.execution_timeout = most_partitions, execution_timeout
        self.options = options
        self.errno = ResultCode.NO_ERROR
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise BadState("the NnApiDelegate has been closed")

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.check_open()
        try:
            yield
        except Error as error:
            self.errno = error.code
            raise

    def claims(self, graph: Graph) -> list[bool]:
        """For each operation, whether one of the delegate's devices runs it."""
        if self.accelerator:
            devices = [self.accelerator]
        else:
            devices = [d for d in default_devices() if self.use_reference or d.name != REFERENCE]
        if not devices:
            return [False] * len(graph.operations)
        return [refusal is None for refusal in runtime.refusals(graph, devices)]

    def largest(self, partitions: Sequence[Sequence[int]]) -> list[int]:
        """The members of as many of the largest partitions as may be delegated."""
        kept = sorted(partitions, key=len, reverse=True)[: self.most_partitions]
        return sorted(member for partition in kept for member in partition)


class DelegateBackend(Backend):
    """Runs on the accelerator what it claims and the rest on `devices`, and records failures."""

    def __init__(self, core: DelegateCore, threads: int, devices: Sequence[str] | None = None) -> None:
        core.check_open()
        super().__init__(**core.options, threads=threads, devices=devices)
        self.core = core

    def compile(self, graph: Graph, **overrides: Any) -> Compilation:
        with self.core.recording():
            return super().compile(graph, **self._placement(graph), **overrides)

    def _placement(self, graph: Graph) -> dict[str, Any]:
        core, accelerator = self.core, self.core.accelerator
        if accelerator is None:
            return {}
        claims = core.claims(graph)
        if all(claims):
            return {"devices": [accelerator]}
        runs = groupby(range(len(claims)), claims.__getitem__)
        claimed = core.largest([list(run) for is_claimed, run in runs if is_claimed])
        # An installed accelerator must not win back what the limit on partitions took from it.
        others = [device for device in default_devices() if device is not accelerator or is_cpu(device)]
        return {"devices": self.options["devices"] or others, "pinned": dict.fromkeys(claimed, accelerator)}

    def bind(
        self, compilation: Compilation, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Callable[[], object]:
        core = self.core
        with core.recording():
            compute = super().bind(compilation, inputs, outputs)

        def run_against_the_clock() -> None:
            for output, value in zip(outputs, self.run(compilation, inputs), strict=True):
                output[...] = value

        # What `recording` does, without the microsecond that a context manager costs.
        def run() -> None:
            core.check_open()
            try:
                compute()
            except Error as error:
                core.errno = error.code
                raise

        return run_against_the_clock if core.execution_timeout else run

    def run(self, compilation: Compilation, inputs: Sequence[Array]) -> list[Array]:
        with self.core.recording():
            return compilation.run(
                inputs, timeout=self.core.execution_timeout, loop_timeout=self.loop_timeout
            )


def backend_for(delegates: Sequence[NnApiDelegate], threads: int, devices: Sequence[str] | None) -> Backend:
    """The backend of an Interpreter of ours that was given `delegates`."""
    for delegate in delegates:
        if not isinstance(delegate, NnApiDelegate):
            raise BadData(f"only an NnApiDelegate can be used here, not {type(delegate).__name__}")
    if len(delegates) > 1:
        raise BadData(f"one NnApiDelegate can be used at a time, not {len(delegates)}")
    return DelegateBackend(delegates[0]._core, threads, devices)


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


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> NnApiDelegate:
    """An NnApiDelegate, for a library with "nnapi" in its name. `options` may be given as strings."""
    try:
        if "nnapi" not in os.path.basename(library).lower():
            raise ValueError("nnapy cannot host a native delegate; its accelerators are drivers")
        parsed: dict[str, Any] = {k: _PARSERS.get(k, str)(str(v)) for k, v in (options or {}).items()}
        return NnApiDelegate(**parsed)
    except (Error, TypeError, ValueError) as error:
        raise DelegateNotLoaded(f"Failed to load delegate from {library}\n{error}") from None


def _member(default: Choice, given: int | str | None) -> Choice:
    """The member of `default`'s enumeration with this number or name."""
    if given is None or str(given).upper() in (str(UNDEFINED), "UNDEFINED"):
        return default
    members = type(default).__members__
    for name, member in members.items():
        if str(given).upper() in (name, str(member.value)):
            return member
    raise BadData(f"{given!r} is no {type(default).__name__.lower()}: choose from {', '.join(members)}")
