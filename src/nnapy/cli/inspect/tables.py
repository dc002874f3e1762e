"""The report of `nnapy inspect` as rows and lines of text, for both the terminal and the page."""

from collections.abc import Iterator
from typing import TypeAlias

from nnapy.cli.inspect.report import Report
from nnapy.cli.layers import short_name

# A header and rows.
Table: TypeAlias = tuple[list[str], list[list[str]]]


def _type_text(tensor: Report) -> str:
    lengths = ["..."] if tensor["shape"] is None else ["?" if n is None else str(n) for n in tensor["shape"]]
    return f"{tensor['type']}[{','.join(lengths)}]"


def tensor_table(report: Report) -> Table:
    return ["", "Name", "Type", "Quantization"], [
        [role, tensor["name"], _type_text(tensor), _quantization_text(tensor["quantization"])]
        for role in ("input", "output")
        for tensor in report[f"{role}s"]
    ]


def _quantization_text(quantization: Report | None) -> str:
    if quantization is None:
        return ""
    if quantization["axis"] is not None:
        return f"{len(quantization['scales'])} scales along axis {quantization['axis']}"
    return f"scale {quantization['scales'][0]:.6g}, zero point {next(iter(quantization['zero_points']), 0)}"


def summary_lines(report: Report) -> list[str]:
    lines = [
        f"Signature {each['key']}: ({', '.join(each['inputs'])}) -> ({', '.join(each['outputs'])})"
        for each in report["signatures"]
    ]
    for title, key in (("Operators", "operators"), ("Tensors", "tensor_types")):
        lines.append(
            f"{title}: {', '.join(f'{count} {name}' for name, count in report[key].items()) or 'none'}"
        )
    return lines


def operation_table(operations: list[Report]) -> Table:
    rows = list(_operation_rows(operations, ""))
    refused = "Refused by" * any(row[-2] for row in rows)
    return ["#", "Operation", "Gives", "Device", "Kernel", refused, "<Tensor"], rows


def _kernel_text(kernels: list[Report]) -> str:
    if not kernels:
        return ""
    main, *rest = kernels
    return f"{main['number']}: {main['name']}" + f" (+{len(rest)})" * bool(rest)


def _operation_rows(operations: list[Report], prefix: str) -> Iterator[list[str]]:
    """An operation of a subgraph follows its caller, numbered by it, the subgraph and its own place."""
    for operation in operations:
        number, outputs = f"{prefix}{operation['number']}", operation.get("outputs", [])
        yield [
            number,
            operation["name"],
            ", ".join(map(_type_text, outputs[:2])) + ", ..." * (len(outputs) > 2),
            operation["device"],
            _kernel_text(operation.get("kernels", [])),
            "; ".join(f"{device}: {reason}" for device, reason in operation["refusals"].items()),
            short_name(outputs[0]["name"]) if outputs else "",
        ]
        for position, subgraph in enumerate(operation["subgraphs"]):
            yield from _operation_rows(subgraph, f"{number}.{position}.")
