"""Compares a device with the reference on a whole graph, in which a rounding may grow on its way out.

An output passes if it is within one operation's slack of the reference. Otherwise two things must hold.
With every temporary made an output, each operation must be within its slack of the reference *on the
device's own inputs*, where nothing can grow. And since that hides faults of fusion, the first result
must lie among those that the reference gives when each operation is disturbed by up to its slack.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnapy.graph import Array, Graph, Operand, Operation
from nnapy.hal import Driver
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.runtime import Compilation, refusals
from nnapy.runtime.discovery import REFERENCE
from nnapy.testing.conformance.criteria import Declined, Violation

# Of a float, relative to itself plus the largest in its tensor: a sum may cancel to far below its terms.
_RELATIVE_SLACK = {np.dtype(np.float32): 2.0**-16, np.dtype(np.float16): 2.0**-9}
_DISTURBED_RUNS = 200


def compare_with_reference(graph: Graph, inputs: Sequence[Array], device: Driver) -> None:
    """Runs on `device` all that it supports. Raises Violation, or Declined if it supports nothing."""
    reasons = refusals(graph, device)
    if all(reasons):
        raise Declined(reasons[0])
    # An IF or WHILE is left free, so that the runtime can step through it.
    plain = (position for position, (op, _, _) in enumerate(graph.operations) if not any(op.subgraphs()))
    pins = {position: device for position in plain if reasons[position] is None}
    devices: list[Driver | str] = [device] if device.name == REFERENCE else [device, REFERENCE]

    def run(variant: Graph) -> list[Array]:
        return Compilation(variant, devices, pinned=pins).run(inputs)

    check_outputs(graph, inputs, run(graph), run)


def check_outputs(
    graph: Graph, inputs: Sequence[Array], actual: Sequence[Array], run: Callable[[Graph], list[Array]]
) -> None:
    """`actual` is what `run` gave for `graph`. `run` may be asked for the same graph with more outputs."""
    outputs = list(map(Operand.holding, (graph.operands[i] for i in graph.outputs), evaluate(graph, inputs)))
    if any(_difference(value, output, _slack(output)) for value, output in zip(actual, outputs, strict=True)):
        _check_each_operation(graph, inputs, run)
        _check_among_disturbed(graph, inputs, actual, outputs)


def _described(graph: Graph, operation: Operation) -> str:
    inputs = ", ".join(f"%{index} {graph.operands[index]}" for index in operation.reads)
    return f"{', '.join(f'%{index}' for index in operation.outputs)} = {operation.op!r} of {inputs}"


def _slack(result: Operand) -> Array | float:
    """How far one operation's result may be from the reference's, in stored units."""
    if result.dtype not in _RELATIVE_SLACK:
        return float(result.quantization is not None)
    size = np.abs(result.data.astype(np.float64))
    return np.asarray(_RELATIVE_SLACK[result.dtype] * (size + size[np.isfinite(size)].max(initial=0)))


def _is_exact(graph: Graph, operation: Operation) -> bool:
    """Whether it only moves or picks stored values."""
    operands = [graph.operands[index] for index in (*operation.reads, *operation.outputs)]
    kinds = {
        (each.dtype, each.quantization) for each in operands if each.dtype.kind == "f" or each.quantization
    }
    return len(kinds) == 1 and operation.op.exact


def _difference(actual: Array, expected: Operand, slack: Array | float) -> str | None:
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, not {expected.shape}"
    ours, theirs = actual.astype(np.float64), expected.data.astype(np.float64)
    with np.errstate(invalid="ignore"):
        close = (np.abs(ours - theirs) <= slack) | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if close.all():
        return None
    first = tuple(np.argwhere(~close)[0].tolist())
    count = f"{np.count_nonzero(~close)} of {close.size}"
    return f"is wrong in {count} elements: {list(first)} is {ours[first]:.9g}, not {theirs[first]:.9g}"


def _given(graph: Graph, inputs: Sequence[Array]) -> dict[int, Array]:
    return dict(zip(graph.inputs, inputs, strict=True))


def computed_alone(
    graph: Graph,
    operation: Operation,
    values: Mapping[int, Array],
    run: Callable[[Graph, list[Array]], Sequence[Array]] = evaluate,
) -> dict[int, Array]:
    """The outputs of one operation, which `run` computes as a graph of its own, from earlier `values`."""
    alone, indexes = graph.extract([operation], operation.outputs)
    inputs = [values[indexes[index]] for index in alone.inputs]
    results = run(specialize(alone, [value.shape for value in inputs]), inputs)
    return {indexes[index]: value for index, value in zip(alone.outputs, results, strict=True)}


def _reference(graph: Graph, operation: Operation, values: dict[int, Array]) -> dict[int, Operand]:
    return {
        i: graph.operands[i].holding(value) for i, value in computed_alone(graph, operation, values).items()
    }


def _check_each_operation(graph: Graph, inputs: Sequence[Array], run: Callable[[Graph], list[Array]]) -> None:
    written = tuple(index for operation in graph.operations for index in operation.outputs)
    values = _given(graph, inputs) | dict(zip(written, run(graph._replace(outputs=written)), strict=True))
    for operation in graph.operations:
        for index, result in _reference(graph, operation, values).items():
            slack = 0.0 if _is_exact(graph, operation) else _slack(result)
            if fault := _difference(values[index], result, slack):
                raise Violation(f"{_described(graph, operation)}: %{index} {fault}")


def _disturbed(graph: Graph, inputs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    values = _given(graph, inputs)
    # Few disturbances show what one rounding can do, and many what they do together.
    share = rng.choice([0.05, 0.3, 1.0])
    for operation in graph.operations:
        for index, result in _reference(graph, operation, values).items():
            value = result.data
            if result.dtype != np.bool_ and not _is_exact(graph, operation):
                signs = rng.choice([-1, 1], rng.choice([1, value.size])) * (rng.random(value.size) < share)
                moved = value + signs.reshape(value.shape) * _slack(result)
                limits = np.finfo(value.dtype) if value.dtype.kind == "f" else np.iinfo(value.dtype)
                value = np.asarray(np.clip(moved, limits.min, limits.max), value.dtype)
            values[index] = value
    return [values[index] for index in graph.outputs]


def _check_among_disturbed(
    graph: Graph, inputs: Sequence[Array], actual: Sequence[Array], outputs: Sequence[Operand]
) -> None:
    rng, reaches = np.random.default_rng(0), [np.zeros(output.dims) for output in outputs]
    for _ in range(_DISTURBED_RUNS):
        faults = []
        for position, value in enumerate(_disturbed(graph, inputs, rng)):
            output, reach = outputs[position], reaches[position]
            np.fmax(reach, np.abs(value.astype(np.float64) - output.data), out=reach)
            if fault := _difference(actual[position], output, reach + _slack(output)):
                faults.append(f"output %{graph.outputs[position]} {fault}")
        if not faults:
            return
    raise Violation(f"each operation is right when its result is an output, but otherwise {faults[0]}")
