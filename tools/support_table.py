"""Writes docs/operations.md from the records: `python tools/support_table.py`."""

import inspect
from collections import defaultdict

from nnapy.graph import Op, OperandType
from nnapy.ops.nnapi.forms import allowed, forms
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES
from nnapy.ops.registry import NNAPI_RECORDS, RECORDS
from nnapy.runtime.model import Model, method_name

_PAGE = """\
# Operations

`python tools/support_table.py > docs/operations.md` writes this page from the operation records.

`nnapi-reference` runs every operation here. The `nnapy-cpu` column marks those that are compiled to
machine code; `compilation.plan` says where each operation of a given model runs, and why.

## NNAPI's {count} operations

The types are those of the main tensor, without `TENSOR_`, after the first feature level that has them.
Optional parameters, such as a layout or a dilation, and per-channel weights can need a later level.

| Code | Operation | Feature level: types | `nnapy-cpu` |
| ---: | --- | --- | --- |
{nnapi}

## Operations that only `.tflite` files have

| Operation | `nnapy-cpu` |
| --- | --- |
{beyond}

## The short form

Each of these methods of [`Model`](api.md) also takes `output_type`, `output_scale` and `output_zero_point`.

```text
{methods}
```
"""


def support_page() -> str:
    marks = {record: "yes" if record.compiled else "no" for record in RECORDS.values()}
    numbered = sorted(NNAPI_RECORDS.items())
    return _PAGE.format(
        count=len(numbered),
        nnapi="\n".join(f"| {code} | {r.name} | {_types(r)} | {marks[r]} |" for code, r in numbered),
        beyond="\n".join(f"| {name} | {marks[r]} |" for name, r in RECORDS.items() if not forms(r)),
        methods="\n".join(_call(record) for record in RECORDS.values() if forms(record)),
    )


def _types(record: type[Op]) -> str:
    if record.subgraphs is not Op.subgraphs:
        return f"{OPERAND_TYPES[OperandType.MODEL].level}: any"
    first: dict[OperandType, int] = {}
    for form in forms(record):
        for bound, level in form.signature.types.items():
            slots = (*form.inputs, *form.signature.outputs)
            choices = filter(None, (allowed(slot.type, bound) for slot in slots))
            own = (min(OPERAND_TYPES[code].level for code in choice) for choice in choices)
            needed = max(level, form.level, *own)
            first[bound] = min(needed, first.get(bound, needed))
    by_level = defaultdict(list)
    for code, level in first.items():
        by_level[level].append(code.name.removeprefix("TENSOR_"))
    return "<br>".join(f"{level}: {', '.join(names)}" for level, names in sorted(by_level.items()))


def _call(record: type[Op]) -> str:
    signature = inspect.signature(getattr(Model(), method_name(record)))
    common = ("output_type", "output_scale", "output_zero_point")
    own = [parameter for name, parameter in signature.parameters.items() if name not in common]
    return f"{method_name(record)}{signature.replace(parameters=own)}"


if __name__ == "__main__":
    print(support_page(), end="")
