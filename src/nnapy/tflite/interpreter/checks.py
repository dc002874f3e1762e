"""What LiteRT refuses, with its exception types and the phrases that programs look for."""

from nnapy.graph import Array, BadData, BadState, Error, Shape, limits
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import Tensor


def as_runtime_error(error: Error) -> Error:
    """`error` as a RuntimeError, which is what LiteRT raises from allocating and invoking."""
    if isinstance(error, RuntimeError):
        return error
    return BadDataAtRun(*error.args) if isinstance(error, BadData) else RunFailed(error)


class BadDataAtRun(BadData, RuntimeError):
    """Bad data that LiteRT would only have met in allocating or invoking."""


class RunFailed(Error, RuntimeError):
    """Keeps the message and the result code of its cause."""

    def __init__(self, cause: Error) -> None:
        super().__init__(cause)
        vars(self)["code"] = cause.code


def check_weight(tensor: Tensor, value: Array) -> None:
    if tensor.sparsity:
        raise BadData(f"Cannot set tensor {tensor.name!r}: it is sparse")
    least, most = storage.NARROW_RANGES.get(tensor.type, (None, None))
    if least is not None and (value.clip(least, most) != value).any():
        raise BadData(f"Cannot set tensor {tensor.name!r}: {tensor.type} holds only {least} to {most}")


def check_resize(tensor: Tensor, index: int, shape: Shape, strict: bool) -> None:
    limits.RANK.check(len(shape), f"tensor {index}")
    if min(shape, default=0) < 0:
        raise BadData(f"tensor {index} cannot take the shape {list(shape)}: a dimension is negative")
    allowed = tensor.shape_signature or tensor.shape
    if strict and (
        len(shape) != len(allowed) or any(a not in (-1, n) for a, n in zip(allowed, shape, strict=True))
    ):
        raise BadState(
            f"Attempting to resize tensor {index} to {list(shape)}. ResizeInputTensorStrict only allows "
            f"mutating unknown dimensions identified by -1, and its signature is {list(allowed)}"
        )


def check_shape(given: Shape, expected: Shape, index: int) -> None:
    mismatch = "Cannot set tensor: Dimension mismatch. Got {} but expected {} for {}input {}."
    if len(given) != len(expected):
        raise BadData(mismatch.format(len(given), len(expected), "", index))
    for axis, (length, wanted) in enumerate(zip(given, expected, strict=True)):
        if length != wanted:
            raise BadData(mismatch.format(length, wanted, f"dimension {axis} of ", index))
