"""The generated C sources, which `library.c` includes."""

import contextlib
import os
import sys
from pathlib import Path

import cffi

from nnapy.capi.callbacks import FUNCTIONS, INTERRUPTED, callback_name, fingerprint
from nnapy.capi.headers import HARDWARE_BUFFER_STRUCTS, NNAPI_STRUCTS, prototype
from nnapy.capi.parameters import NOTHING, Export


def write_sources(folder: Path, libpython: Path) -> None:
    settings = {
        "PYTHON_EXECUTABLE": _literal(sys.executable),
        "PYTHON_LIBRARY": _literal(libpython),
        "FINGERPRINT": f"{fingerprint()}UL",
        "INTERRUPTED": f"({INTERRUPTED})",
    }
    (folder / "settings.h").write_text("".join(f"#define {name} {text}\n" for name, text in settings.items()))
    (folder / "entry_points.c").write_text("\n".join(map(_entry_point, FUNCTIONS)))
    builder = cffi.FFI()
    builder.cdef("\n".join([NNAPI_STRUCTS, HARDWARE_BUFFER_STRUCTS, *map(_callback_declaration, FUNCTIONS)]))
    builder.set_source("_nnapy_capi", '#include "NeuralNetworksTypes.h"')
    # cffi announces the file on standard output.
    with contextlib.redirect_stdout(None):
        builder.emit_c_code(str(folder / "module.c"))


def _literal(path: str | Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _callback_declaration(function: Export) -> str:
    types = ", ".join(field.seen_as or field.ctype for field in function.fields)
    return f'extern "Python" int {callback_name(function)}({types});'


def _entry_point(function: Export) -> str:
    fields, returns, result = function.fields, function.returns, function.result
    arguments = [f"({field.seen_as or field.ctype}){field.name}" for field in fields]
    lines = []
    if returns is NOTHING and function.winds_down:
        lines.append(f"if (!{fields[0].name}) return;")
    if returns.is_result:
        lines.append(f"{returns.ctype} result = 0;")
        arguments[-1] = "&result"
    elif result is not None and result.failed is not None:
        lines.append(f"if ({result.field.name}) *{result.field.name} = {result.failed};")
    forward = "FORWARD_WINDING_DOWN" if function.winds_down else "FORWARD"
    lines += ["int status;", f"{forward}(status, {callback_name(function)}({', '.join(arguments)}));"]
    lines.append(f"return {returns.expression};")
    return f"EXPORTED {prototype(function)} {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"
