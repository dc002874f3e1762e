"""What `nnapy inspect` finds out about a model, as plain data that the text, JSON and page all show."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeAlias

from nnapy.cli.layers import kernels_by_operation
from nnapy.graph import Operand, PartialShape
from nnapy.loading import Declared, front_end_for
from nnapy.loading.source import Source
from nnapy.runtime import Compilation
from nnapy.runtime.planning import Placement

Report: TypeAlias = dict[str, Any]


def file_report(source: Source, signature: str | None) -> Report:
    """All that is known without compiling, and so even of a model that cannot run."""
    model = source.read(front_end_for)
    entry, (operators, tensor_types) = model.entry_point(signature), model.census()
    return {
        "bytes": len(source.content),
        "description": model.description,
        "inputs": [_tensor(port, port.type, port.pattern) for port in entry.inputs.values()],
        "outputs": [_tensor(port, port.type, port.pattern) for port in entry.outputs.values()],
        "signatures": [
            {"key": each.key, "inputs": list(each.inputs), "outputs": list(each.outputs)}
            for each in map(model.entry_point, model.signatures)
        ],
        "tensor_types": _counts(tensor_types),
        "operators": _counts(operators),
    }


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def operations_report(compilation: Compilation) -> list[Report]:
    """Each operation that is left after folding: where it runs, why, and in which kernels, largest first."""
    graph, plan = compilation.graph, compilation.plan
    kernels = [kernel for partition in plan.partitions for kernel in partition.kernels()]
    writers = {index: number for number, step in enumerate(graph.operations) for index in step.outputs}
    reports = []
    own = kernels_by_operation(graph, kernels)
    for operation, placement, numbers in zip(graph.operations, plan.placements, own, strict=True):
        reports.append(
            _placement(placement)
            | {
                "after": sorted({writers[index] for index in operation.reads if index in writers}),
                "outputs": [_tensor(x, x.dtype.name, x.shape) for x in graph.outputs_of(operation)],
                "kernels": [{"number": number, "name": kernels[number].name} for number in numbers],
            }
        )
    return reports


def _placement(placement: Placement) -> Report:
    return {
        "number": placement.index,
        "name": placement.name,
        "device": placement.device,
        "reason": placement.reason,
        "refusals": dict(placement.refusals),
        "subgraphs": [[_placement(inner) for inner in plan.placements] for plan in placement.subplans],
    }


def _tensor(tensor: Declared | Operand, type: str, shape: PartialShape) -> Report:
    quantization = tensor.quantization and tensor.quantization._asdict()
    return {"name": tensor.name, "type": type, "shape": shape, "quantization": quantization}
