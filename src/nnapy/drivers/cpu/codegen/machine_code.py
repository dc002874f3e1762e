"""Compiles IR to one block of position-independent code, which runs later without LLVM."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import llvmlite.binding as llvm

from nnapy.drivers.cpu.codegen.elf import linked
from nnapy.drivers.cpu.codegen.sheltered import sheltered
from nnapy.drivers.cpu.codegen.targets.base import Target

T = TypeVar("T")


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
    return str(_emitted(llvm.TargetMachine.emit_assembly, target, text))


def machine_code(target: Target, text: str) -> tuple[bytes, dict[str, int]]:
    """The code, to be loaded on a multiple of 4096, and where each function starts in it."""
    return linked(_emitted(llvm.TargetMachine.emit_object, target, text))


def _emitted(emit: Callable[[llvm.TargetMachine, llvm.ModuleRef], T], target: Target, text: str) -> T:
    def work() -> T:
        # A context of its own, because a context never frees the types and constants that it has seen.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            return emit(_machine(target), module)

    return sheltered(work)


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(target.triple)
    return found.create_target_machine(
        target.cpu, ",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )
