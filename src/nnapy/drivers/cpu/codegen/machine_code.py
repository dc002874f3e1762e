"""Compiles IR to one block of position-independent code, which runs later without LLVM."""

import functools
from collections.abc import Collection, Mapping

import llvmlite.binding as llvm

from nnapy.drivers.cpu.codegen.elf import linked
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.lazy import unforked


def module_text(target: Target, functions: Mapping[str, str], declarations: Collection[str]) -> str:
    """`functions` maps each heading, such as `void @name(ptr %x)`, to its body."""
    bits = 32 * target.lanes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *sorted(declarations),
            *(f"define hidden {heading} #0 {{\n{body}\n}}" for heading, body in functions.items()),
            f'attributes #0 = {{ nounwind "no-jump-tables"="true" "no-builtins" "tune-cpu"="{target.tuning}"',
            f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}',
        ]
    )


def assembly(target: Target, text: str) -> str:
    with unforked, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return str(_machine(target).emit_assembly(module))


def machine_code(target: Target, text: str) -> tuple[bytes, dict[str, int]]:
    """The code, to be loaded on a multiple of 4096, and where each function starts in it."""
    # A context of its own, because a context never frees the types and constants that it has seen.
    # A child would inherit llvmlite's lock with no one to free it, so a fork waits.
    with unforked, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return linked(_machine(target).emit_object(module))


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(target.triple)
    return found.create_target_machine(
        target.cpu, ",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )
