"""Which operations a device runs: what it may be offered, and what it then says."""

import math
from collections.abc import Iterator, Sequence

from nnapy.graph import FeatureLevel, Graph, Operation, OpFailed, limits
from nnapy.hal import Driver, ExtensionOp
from nnapy.hal.status import describe

_LEVEL_NUMBERS = {level: number for number, level in enumerate(FeatureLevel, 1)}


def refusals_of(driver: Driver, graph: Graph) -> list[str | None]:
    """For each operation, None if `driver` runs it, or else why not. A failed query refuses all."""
    try:
        _check_figures(driver)
        reasons = _withheld(driver, graph)
        offered = [position for position, reason in enumerate(reasons) if reason is None]
        if offered:
            answers = driver.supports(graph if len(offered) == len(reasons) else _slice(graph, offered))
            _check_answers(answers, len(offered))
            for position, answer in zip(offered, answers, strict=True):
                reasons[position] = answer
    except Exception as error:
        return [f"its support query failed: {describe(error)}"] * len(graph.operations)
    return reasons


def nesting_levels(operations: Sequence[Operation]) -> Iterator[Sequence[Operation]]:
    """These operations, then those of their subgraphs, and so on. A level has a shared subgraph once."""
    depth = 0
    while operations:
        limits.NESTING.check(depth)
        yield operations
        subgraphs = {id(subgraph): subgraph for op, _, _ in operations for subgraph in op.subgraphs()}
        operations = [operation for subgraph in subgraphs.values() for operation in subgraph.operations]
        depth += 1


def extensions_in(operations: Sequence[Operation]) -> set[str]:
    """The names of the extensions that these operations and their subgraphs use."""
    return {
        op.extension
        for level in nesting_levels(operations)
        for op, _, _ in level
        if isinstance(op, ExtensionOp)
    }


def _withheld(driver: Driver, graph: Graph) -> list[str | None]:
    """For each operation, why the driver is not even asked about it."""
    if not driver.beyond_nnapi:
        from nnapy.ops.nnapi.coverage import least_level  # Our own drivers start faster without it.

        levels = [least_level(graph, operation, driver.extensions) for operation in graph.operations]
        return [level if isinstance(level, str) else _too_new(level, driver) for level in levels]
    known = {extension.name for extension in driver.extensions}
    if extensions_in(graph.operations) <= known:
        return [None] * len(graph.operations)
    missing = [extensions_in([operation]) - known for operation in graph.operations]
    return [f"it lacks the extension {min(names)!r}" if names else None for names in missing]


def _too_new(level: FeatureLevel, driver: Driver) -> str | None:
    if level <= driver.feature_level:
        return None
    needed, declared = _LEVEL_NUMBERS[level], _LEVEL_NUMBERS[driver.feature_level]
    return f"the operation needs feature level {needed}, and the device has level {declared}"


def _slice(graph: Graph, positions: Sequence[int]) -> Graph:
    """A well-formed graph of only these operations. What the others write becomes an input."""
    operations = tuple(graph.operations[position] for position in positions)
    results, read = set(graph.outputs), {index for operation in operations for index in operation.reads}
    ends = [i for operation in operations for i in operation.outputs if i in results or i not in read]
    return graph.extract(operations, ends)[0]


def _check_answers(answers: Sequence[object], count: int) -> None:
    if len(answers) != count:
        raise OpFailed(f"it answered for {len(answers)} operations, not {count}")
    for answer in answers:
        if answer is not None and not (isinstance(answer, str) and answer):
            raise OpFailed(f"it answered {answer!r}, which is neither None nor a reason")


def _check_figures(driver: Driver) -> None:
    for figures in (driver.performance, driver.overhead, *driver.performance_by_type.values()):
        if not all(0 <= figure < math.inf for figure in figures):
            raise OpFailed(f"it states {figures}, and each figure must be finite and not negative")
    for size in (driver.alignment, driver.padding):
        if size < 1 or size.bit_count() != 1:
            raise OpFailed(f"it states an alignment or padding of {size}, which is not a power of two")
