"""Decodes a node's options, and its parameters that arrive as tensors, into the records' attributes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from nnapy.graph import Array, BadData, Op
from nnapy.ops.attributes import Activation, Padding
from nnapy.ops.base.deferred import Deferred
from nnapy.tflite.convert.operators.rule import NodeSite, OperatorRule, ResultKind

T = TypeVar("T")
Decoders = Mapping[str, Callable[[Array], Any]]

_ACTIVATIONS: tuple[Activation, ...] = ("none", "relu", "relu1", "relu6", "tanh")
_PADDINGS: tuple[Padding, ...] = ("same", "valid")


def choice(site: NodeSite, option: str, values: Sequence[T]) -> T:
    code: int = site.options[option]
    if not 0 <= code < len(values):
        raise BadData(f"its option {option} has the value {code}, which is not supported")
    return values[code]


def activation(site: NodeSite) -> Activation:
    return choice(site, "fused_activation_function", _ACTIVATIONS)


def window_options(site: NodeSite, axes: str = "hw") -> dict[str, Any]:
    """What convolutions and poolings share."""
    return {
        "stride": tuple(site.options[f"stride_{axis}"] for axis in axes),
        "padding": choice(site, "padding", _PADDINGS),
        "activation": activation(site),
    }


def pooling_window(site: NodeSite) -> tuple[int, int]:
    return site.options["filter_height"], site.options["filter_width"]


def dilation(site: NodeSite, axes: str = "hw") -> tuple[int, ...]:
    return tuple(site.options[f"dilation_{axis}_factor"] for axis in axes)


def integers(value: Array) -> tuple[int, ...]:
    if value.dtype.kind not in "iuO":  # objects are sizes that only a run knows
        raise BadData(f"must hold integers, not {value.dtype}")
    return tuple(value.reshape(-1).tolist())


def number(value: Array) -> float:
    if value.size != 1 or value.dtype.kind not in "iufO":
        raise BadData(f"must be one number, not {value.dtype}{list(value.shape)}")
    result: float = value.item()
    return result


def integer(value: Array) -> int:
    number(value)
    return integers(value)[0]


def pair(value: Array) -> tuple[int, ...]:
    if value.size != 2:
        raise BadData(f"must hold 2 integers, not {value.size}")
    return integers(value)


def pairs(value: Array) -> tuple[tuple[int, ...], ...]:
    if value.ndim != 2 or value.shape[1] != 2:
        raise BadData(f"must have the shape [n, 2], not {list(value.shape)}")
    return tuple(map(integers, value))


def deferred(record: type[Op], decoders: Decoders, **fixed: Any) -> Op:
    """`record`, with one attribute for each of `decoders` taken from the last inputs."""
    return Deferred(record=record, make=partial(_make, record, decoders, fixed), count=len(decoders))


def _make(record: type[Op], decoders: Decoders, fixed: Mapping[str, Any], *values: Array) -> Op:
    attributes = dict(fixed)
    for (name, decode), value in zip(decoders.items(), values, strict=True):
        try:
            attributes[name] = decode(value)
        except BadData as error:
            raise BadData(f"its {name} {error}") from None
    return record(**attributes)


def mapped(
    record: type[Op],
    data: int = 1,
    results: tuple[ResultKind, ...] | ResultKind = ("moved",),
    tensors: Decoders | None = None,
    options: str = "",
    order: tuple[int, ...] | None = None,
    source: int = 0,
    **given: Any,
) -> OperatorRule:
    """The rule for a node that is one `record` on `data` inputs.

    Its attributes come from further input `tensors`, from `options` (each `attribute=option`, or
    one name for both) and from `given`, each a value or a function of the site.
    """
    names = {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in options.split()}

    def translate(site: NodeSite) -> Op:
        attributes = {name: value(site) if callable(value) else value for name, value in given.items()}
        attributes |= {attribute: site.options[option] for attribute, option in names.items()}
        return deferred(record, tensors, **attributes) if tensors else record(**attributes)

    return OperatorRule((record,), translate, data + len(tensors or ()), 0, results, order, source)
