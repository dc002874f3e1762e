"""What several commands need of a loaded model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape, limits
from nnapy.loading.loaded import LoadedModel, load
from nnapy.runtime import Compilation
from nnapy.runtime.discovery import REFERENCE


def load_around_refusals(
    model: Path, devices: list[str] | None, threads: int, signature: str | None
) -> LoadedModel:
    """The model on `devices`. If they refuse any of it, the reference joins them, so the rest can be seen."""
    try:
        return load(model, threads=threads, devices=devices, signature=signature)
    except BadData:
        if not devices or REFERENCE in devices:
            raise
        return load(model, threads=threads, devices=[*devices, REFERENCE], signature=signature)


def compilation_for(net: LoadedModel, inputs: Sequence[Array]) -> Compilation:
    return net.compilation(*(value.shape for value in inputs))


def device_names(net: LoadedModel, shapes: Iterable[Shape]) -> list[str]:
    return list(dict.fromkeys(part.device.name for part in net.plan(*shapes).partitions)) or ["runtime"]


def with_variables(net: LoadedModel, inputs: Sequence[Array]) -> list[Array]:
    """All the inputs of the model's graph: its state follows, as it is after loading."""
    return [*inputs, *(variable.initial for variable in net.variables)]


def random_inputs(net: LoadedModel, shapes: Sequence[str] | None) -> list[Array]:
    """Seeded noise, in the shapes of --shape or else of the file."""
    operands = list(net.inputs.values())
    if shapes:
        if len(shapes) != len(operands):
            raise BadData(f"give one --shape for each of the model's inputs: {', '.join(map(str, operands))}")
        operands = [_reshaped(operand, text) for operand, text in zip(operands, shapes, strict=True)]
    rng = np.random.default_rng(0)
    return [np.asarray(_noise(operand, rng)).astype(operand.dtype) for operand in operands]


def _reshaped(operand: Operand, text: str) -> Operand:
    lengths = text.strip("[]() ").replace(",", " ").replace("x", " ").split()
    if not all(length.isdecimal() for length in lengths):
        raise BadData(f"--shape takes whole numbers with commas between them, not {text!r}")
    operand = operand._replace(shape=tuple(map(int, lengths)))
    limits.TENSOR_BYTES.check(operand.nbytes, f"--shape {text}")
    return operand


def _noise(operand: Operand, rng: np.random.Generator) -> Array:
    if operand.dtype.kind == "f":
        return rng.random(operand.dims, np.float32) * 2 - 1
    if operand.dtype.kind in "iu" and operand.dtype.itemsize <= 2:
        bounds = np.iinfo(operand.dtype)
        return rng.integers(bounds.min, bounds.max + 1, operand.dims, np.int32)
    # Wide integers are usually indexes, and these two are the likeliest to be in range.
    return rng.integers(0, 2, operand.dims, np.int8)
