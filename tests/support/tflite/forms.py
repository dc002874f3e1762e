"""Writes a one-operator model in a float or a quantized form."""

from typing import NamedTuple

import numpy as np
from support.tflite.oracle import litert
from support.tflite.writer import Net, write


class Real(NamedTuple):
    """An input of real numbers, which each form stores in its own way."""

    shape: tuple
    low: float = -2
    high: float = 3


class Weights(NamedTuple):
    """Constant weights, quantized along `axis` if that is given."""

    shape: tuple
    axis: int | None = None


class Bias(NamedTuple):
    length: int


class State(NamedTuple):
    shape: tuple


class Fed(NamedTuple):
    """An input that is the same in every form. A bare array is a constant."""

    value: np.ndarray


class Case(NamedTuple):
    """Each of `outputs` is a type, "kept" for the first real input's quantization, "real" for one
    that fits the results, or an int8 (scale, zero point)."""

    name: str
    inputs: tuple
    outputs: tuple
    forms: tuple
    options: dict
    steps: int


def _range_parameters(low, high, form):
    low, high, bounds = min(low, 0), max(high, 1e-3), np.iinfo(form)
    if form == "int16":
        return max(-low, high) / bounds.max, 0
    scale = (high - low) / 255
    return scale, bounds.min + round(-low / scale)


def _stored(real, dtype, scale, zero_point):
    bounds = np.iinfo(dtype)
    return np.clip(np.round(real / scale) + zero_point, bounds.min, bounds.max).astype(dtype)


def _weights(net, spec, real, form):
    """The tensor, and its scales."""
    if form == "float32":
        return net.constant(real), None
    if form == "uint8":
        return net.constant(_stored(real, form, 1 / 128, 120), scale=1 / 128, zero_point=120), 1 / 128
    others = tuple(axis for axis in range(real.ndim) if axis != spec.axis)
    scales = np.abs(real).max(axis=others, keepdims=True) / 127
    stored = _stored(real, "int8", scales, 0)
    if form == "dequantized":
        return net.constant(stored * scales), None
    return net.constant(stored, scale=scales.ravel(), axis=spec.axis or 0), scales.ravel()


def _add_inputs(net, specs, form, feed_parameters):
    """The operator's tensors, the values to feed, and the first real input's quantization."""
    rng, tensors, values = np.random.default_rng(len(specs)), [], []
    quantized = form not in ("float32", "dynamic", "dequantized")
    reals = [spec for spec in specs if isinstance(spec, Real)]
    first = _range_parameters(reals[0].low, reals[0].high, form) if quantized else None
    bias_scales = None
    for spec in specs:
        if isinstance(spec, np.ndarray | np.generic) and feed_parameters:
            spec = Fed(np.asarray(spec))
        if isinstance(spec, Real):
            value, parameters = rng.uniform(spec.low, spec.high, spec.shape).astype(np.float32), ()
            if quantized:
                parameters = _range_parameters(spec.low, spec.high, form)
                value = _stored(value, form, *parameters)
            values.append(np.asarray(value))
            tensors.append(net.input(spec.shape, value.dtype, *parameters))
        elif isinstance(spec, Weights):
            tensor, bias_scales = _weights(
                net, spec, rng.uniform(-0.9, 0.9, spec.shape).astype(np.float32), form
            )
            tensors.append(tensor)
        elif isinstance(spec, Bias):
            value = rng.uniform(-1, 1, spec.length).astype(np.float32)
            scales = np.float32(first[0]) * bias_scales if quantized else None
            wide = "int64" if form == "int16" else "int32"
            tensors.append(
                net.constant(_stored(value, wide, scales, 0) if quantized else value, scale=scales)
            )
        elif isinstance(spec, Fed):
            values.append(spec.value)
            tensors.append(net.input(spec.value.shape, spec.value.dtype))
        elif isinstance(spec, State):
            tensors.append(net.tensor(spec.shape, is_variable=True))
        else:
            tensors.append(-1 if spec is None else net.constant(spec))
    return tensors, values, first


def build(case, form="float32", feed_parameters=False):
    """The case's subgraph, and values for its inputs."""
    net = Net()
    tensors, values, first = _add_inputs(net, case.inputs, form, feed_parameters)
    for position, kind in enumerate(case.outputs):
        if kind not in ("real", "kept") and isinstance(kind, str):
            net.outputs.append(net.tensor((), kind))
        elif first is None:
            net.outputs.append(net.tensor())
        elif kind == "real":
            floats, samples = build(case)
            result = litert(write(floats))(*samples)[position]
            net.outputs.append(net.tensor((), form, *_range_parameters(result.min(), result.max(), form)))
        else:
            net.outputs.append(net.tensor((), form, *(first if kind == "kept" else _fixed(kind, form))))
    net.op(case.name, tensors, net.outputs, **case.options)
    return net, values


def _fixed(int8, form):
    scale, zero_point = int8
    return {"int8": int8, "uint8": (scale, zero_point + 128), "int16": (1 / 32768, 0)}[form]
