"""A tensor of a graph: its element type, shape, quantization and, when known, its value."""

import math
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from nnapy.graph.errors import BadData

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
# None is an unknown rank or dimension. Unlike in NNAPI, () is a scalar and 0 an empty axis.
PartialShape: TypeAlias = tuple[int | None, ...] | None


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


class Quantization(NamedTuple):
    """real = scale × (stored − zero point): one pair, or one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @staticmethod
    def uniform(scale: float, zero_point: int = 0) -> "Quantization":
        return Quantization((float(np.float32(scale)),), (zero_point,))

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """Scales and zero points, shaped to broadcast against a tensor of `rank` axes."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)


class Operand(NamedTuple):
    dtype: DType
    shape: PartialShape
    quantization: Quantization | None = None
    value: Array | None = None
    name: str = ""
    # The NNAPI or extension type that a Model declared, and an extension type's own parameters.
    code: int | None = None
    extension_data: bytes = b""
    # Whether the value was computed or given later, and so is not one of the model's own constants.
    is_folded: bool = False

    @staticmethod
    def constant(value: Array, quantization: Quantization | None = None, name: str = "") -> "Operand":
        return Operand(value.dtype, value.shape, quantization, value, name)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def dims(self) -> Shape:
        """The shape, which must be fully known."""
        if not self.is_static:
            raise BadData(f"the shape of {self} must be fully known")
        return cast(Shape, self.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def data(self) -> Array:
        """The stored value, which must be known."""
        if self.value is None:
            raise BadData(f"the value of {self} must be known")
        return self.value

    def admits(self, shape: tuple[int | None, ...]) -> bool:
        """Whether `shape` agrees with all that is known of this operand's."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(d in (None, n) for d, n in zip(self.shape, shape, strict=True))
        )

    def holding(self, value: Array) -> "Operand":
        return self._replace(shape=value.shape, value=value)

    def real(self) -> Array:
        """The numbers that the value stands for: float64 if quantized, float32 for float16."""
        if self.quantization is None:
            return self.data.astype(np.float32) if self.dtype == np.float16 else self.data
        scales, zero_points = self.quantization.broadcast(self.data.ndim)
        return np.asarray((self.data.astype(np.float64) - zero_points) * scales)

    def store(self, real: Array) -> Array:
        """The stored form of `real`: rounded half away from zero and saturated, if quantized."""
        real = np.asarray(real)
        if self.quantization is None:
            return real.astype(self.dtype, copy=False)
        scales, zero_points = self.quantization.broadcast(real.ndim)
        steps = np.nan_to_num(real / scales, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        limits = np.iinfo(self.dtype)
        stored = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return np.asarray(np.clip(stored, limits.min, limits.max)).astype(self.dtype)

    def __str__(self) -> str:
        dims = (
            "unknown rank"
            if self.shape is None
            else ", ".join("?" if d is None else str(d) for d in self.shape)
        )
        return f"{self.name!r} " * bool(self.name) + f"{self.dtype}[{dims}]"
