"""The sizes past which a model is refused, each well above what real models need, and a run's time."""

from typing import NamedTuple

from nnapy.graph.errors import BadData


class Limit(NamedTuple):
    name: str
    most: int

    def check(self, amount: int, subject: str = "the model") -> None:
        if amount > self.most:
            raise BadData(
                f"{subject} exceeds the limit on {self.name}: {amount:,} is more than {self.most:,}"
            )


FILE_BYTES = Limit("file bytes", 32 << 30)
OPERATIONS = Limit("operations", 1_000_000)
NESTING = Limit("nesting depth", 32)
TENSOR_BYTES = Limit("tensor bytes", 4 << 30)
RANK = Limit("rank", 16)

DEFAULT_LOOP_TIMEOUT_NS = 2_000_000_000
MAXIMUM_LOOP_TIMEOUT_NS = 15_000_000_000
# Over a century, and still safe to add to a clock of 64 bits.
ENDLESS_NS = 1 << 62


class TimeLimits(NamedTuple):
    """The run's deadline on the clock of `time.monotonic_ns`, and the nanoseconds that each loop gets."""

    deadline: int | None = None
    loop_timeout: int = DEFAULT_LOOP_TIMEOUT_NS
