"""Every record, and NNAPI's operation codes as the records state them. This imports all the families."""

import importlib
import pkgutil
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import nnapy.ops
from nnapy.graph import Op
from nnapy.ops.extension import OEM_OPERATION, ExtensionOp
from nnapy.ops.nnapi.forms import forms


def _discover() -> dict[str, type[Op]]:
    names = [module.name for module in pkgutil.walk_packages(nnapy.ops.__path__, "nnapy.ops.")]
    found = {
        member.name: member
        for name in names
        for member in vars(importlib.import_module(name)).values()
        if isinstance(member, type)
        and issubclass(member, Op)
        and member is not ExtensionOp
        and isinstance(vars(member).get("name"), str)
    }
    return dict(sorted(found.items()))


RECORDS = _discover()
NNAPI_RECORDS = {form.signature.code: record for record in RECORDS.values() for form in forms(record)}

# Type checkers cannot follow an enumeration whose members are computed.
_enumeration: Callable[..., Any] = IntEnum
OperationCode = _enumeration(
    "OperationCode",
    {NNAPI_RECORDS[code].name: code for code in sorted(NNAPI_RECORDS)} | {"OEM_OPERATION": OEM_OPERATION},
    module=__name__,
)
