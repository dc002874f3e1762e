"""Android's pass criteria. They take only shapes and bytes, so any way of running a case can use them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnapy.graph import Array, Error, OperandType, PartialShape
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES
from nnapy.testing.conformance.cases import Case, CaseOperand

# Absolute and relative.
_FLOAT32_TOLERANCE = (1e-5, 5 * 2**-23)
_FLOAT16_TOLERANCE = (5 * 2**-10, 5 * 2**-10)


class Result(NamedTuple):
    """One output of one computation. `data` may be longer than the result."""

    dimensions: PartialShape
    data: bytes


class Outcome(NamedTuple):
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""


class Declined(Exception):
    """The device does not claim the case."""


class Violation(Exception):
    """A broken rule that fails even a case that is expected to end in an error."""


def judge(case: Case, attempt: Callable[[], Iterable[Sequence[Result]]]) -> Outcome:
    """The verdict on `attempt`, which gives the outputs of each computation that it makes of `case`.

    It may raise Declined, Violation or an nnapy.Error.
    """
    try:
        for results in attempt():
            if case.expect_failure:
                raise Violation("it should have failed, but succeeded")
            check_results(case, results)
    except Declined as declined:
        return Outcome("skipped", str(declined))
    except Violation as violation:
        return Outcome("failed", str(violation))
    except Error as error:
        return Outcome("passed" if case.expect_failure else "failed", f"{error.code.name}: {error}")
    except Exception as error:
        # One case's crash must not hide the verdicts on the others.
        return Outcome("failed", f"{type(error).__name__}: {error}")
    return Outcome("passed")


def check_results(case: Case, results: Sequence[Result]) -> None:
    for position, (expected, result) in enumerate(zip(case.outputs, results, strict=True)):
        if not expected.ignored and result.dimensions != expected.dimensions:
            raise Violation(f"output {position} has the shape {result.dimensions}, not {expected.dimensions}")
        actual = expected._replace(data=result.data[: len(expected.data)])
        if case.multinomial_tolerance > 0:
            _check_samples(case, actual)
        elif not expected.ignored:
            _check_elements(position, _numbers(actual), _numbers(expected), *tolerance(case, expected))


def tolerance(case: Case, output: CaseOperand) -> tuple[float, float]:
    """The absolute and the relative one, in stored units."""
    dtype = OPERAND_TYPES[output.type].dtype
    if dtype.kind == "f":
        coarse = case.relaxed or dtype == np.float16 or OperandType.TENSOR_FLOAT16 in case.operand_types
        return _FLOAT16_TOLERANCE if coarse else _FLOAT32_TOLERANCE
    if dtype.kind == "b":
        return 0, 0
    return 3 if dtype.itemsize == 1 and "mobilenet" in case.name else 1, 0


def _numbers(operand: CaseOperand) -> Array:
    values = operand.values
    with np.errstate(invalid="ignore"):
        return (values.view(np.uint8) if values.dtype == np.bool_ else values).astype(np.float64)


def _check_elements(position: int, actual: Array, expected: Array, absolute: float, relative: float) -> None:
    # Written so that NaN is wrong.
    wrong = np.flatnonzero(~(np.abs(actual - expected) <= absolute + relative * np.abs(expected)))
    if wrong.size:
        first = wrong[0]
        raise Violation(
            f"output {position} is wrong in {wrong.size} of {expected.size} elements: "
            f"element {first} is {actual[first]:.9g}, not {expected[first]:.9g}"
        )


def _check_samples(case: Case, output: CaseOperand) -> None:
    logits = _numbers(case.inputs[0]).reshape(case.inputs[0].dimensions)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    for row, samples in zip(weights, output.values.reshape(output.dimensions), strict=True):
        if samples.min() < 0 or samples.max() >= row.size:
            raise Violation(
                f"the samples range from {samples.min()} to {samples.max()}, for {row.size} classes"
            )
        error = np.abs(np.bincount(samples, minlength=row.size) / samples.size - row / row.sum())
        if error.max() > case.multinomial_tolerance:
            raise Violation(f"the share of class {error.argmax()} is off by {error.max():.3g}")
