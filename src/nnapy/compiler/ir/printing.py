"""The printed form of views, formulas and steps. docs/architecture.md says how to read it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir.expr import Const, Expr, Length, Load, Lookup, Position, Quantize
from nnapy.compiler.ir.steps import Branch, Item, Loop, Measure, Program, Step
from nnapy.compiler.ir.view import RawBuffer, View

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "shl": "<<", "shr": ">>",
    "and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip


def printed(item: Program | Item | Expr | View) -> str:
    if isinstance(item, Program):
        return "\n".join(Printer(item).steps(item.steps))
    if isinstance(item, Item):
        return "\n".join(Printer().steps([item]))
    return Printer().value(item)


class Printer:
    """Names each buffer as it meets it: `c` for a constant, `p` for a port, `s` for state, or else `t`."""

    def __init__(self, program: Program | None = None) -> None:
        self._names: dict[RawBuffer, str] = {}
        self._counts: Counter[str] = Counter()
        for prefix, views in (("in", program.inputs), ("out", program.outputs)) if program else ():
            self._names |= {view.buffer: f"{prefix}{place}" for place, view in enumerate(views) if view}

    def name(self, buffer: RawBuffer) -> str:
        buffer = buffer.home
        if buffer not in self._names:
            prefix = "c" if buffer.value is not None else "p" if buffer.external else "ts"[buffer.is_kept]
            self._names[buffer] = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
        return self._names[buffer]

    def steps(self, items: Sequence[Item]) -> list[str]:
        return [line for item in items for line in self._lines(item)]

    def _lines(self, item: Item) -> list[str]:
        if isinstance(item, Measure):
            assigned = ", ".join(f"{unknown} = {size}" for unknown, size in item.assigned)
            return [
                *(f"{unknown} = {self.value(view)}" for unknown, view in item.read),
                *(f"check {size} >= 0" for size in item.required),
                *[assigned] * bool(assigned),
            ]
        if isinstance(item, Branch):
            test, then, otherwise = map(self._indented, item.parts)
            if item.repeats:
                return ["repeat:", *test, f"    leave unless {self.value(item.condition)}", *then]
            return [f"if {self.value(item.condition)}:", *then, "else:", *otherwise]
        return self._loop(item) if isinstance(item, Loop) else self._step(item)

    def _indented(self, items: Sequence[Item]) -> list[str]:
        return [f"    {line}" for line in self.steps(items)]

    def value(self, value: object) -> str:
        """A view, a formula, or a core with each field that does not have its default."""
        if isinstance(value, View):
            return self.name(value.buffer) + _layout(value)
        if isinstance(value, Expr):
            return self._formula(value)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            defaults = getattr(value, "_field_defaults", {})
            fields = (
                f"{k}={self.value(v)}"
                for k, v in value._asdict().items()
                if k not in defaults or v != defaults[k]
            )
            return f"{type(value).__name__}({', '.join(fields)})"
        if isinstance(value, np.ndarray):
            return "…"
        if isinstance(value, tuple) and any(isinstance(item, View) for item in value):
            return f"({', '.join(map(self.value, value))})"
        return getattr(value, "__name__", str(value))

    def _loop(self, loop: Loop) -> list[str]:
        reads = (f"{self.name(inner)} from {self.value(outer)}" for inner, outer in loop.inputs)
        writes = (f"{self.name(inner)} to {self.value(outer)}" for inner, outer in loop.outputs)
        heading = f"loop {loop.length} times, with {', '.join([*reads, *writes])}:"
        return [heading, *self._indented(loop.body)]

    def _step(self, step: Step) -> list[str]:
        head = f"{self.value(step.out)}: {step.out.dtype} = {self.value(step.result)}"
        return [head, f"    acc = {self.value(step.core)}"] if step.core else [head]

    def _formula(self, formula: Expr) -> str:
        """A part that is used twice is written once, so that the text grows no faster than the formula."""
        nodes = formula.walk()
        uses = Counter(arg for node in nodes for arg in node.args)
        texts: dict[Expr, str] = {}
        shared: list[str] = []
        for node in nodes:
            args = [texts[arg] for arg in node.args]
            if node.op in _INFIX:
                nested = (arg.op in _INFIX and uses[arg] == 1 for arg in node.args)
                args = [
                    f"({text})" if is_nested else text for text, is_nested in zip(args, nested, strict=True)
                ]
            texts[node] = self._node(node, args)
            if node.args and uses[node] > 1:
                shared.append(f"v{len(shared)} = {texts[node]}")
                texts[node] = f"v{len(shared) - 1}"
        return texts[formula] + (f" where {'; '.join(shared)}" if shared else "")

    def _node(self, node: Expr, args: list[str]) -> str:
        match node:
            case Const():
                return str(np.asarray(node.value, node.dtype))
            case Length():
                return f"({node.size})"
            case Load():
                return self.value(node.view) + "".join(f".moved({arg})" for arg in args)
            case Position():
                return f"position{_layout(node.view)}"
            case Lookup():
                return f"lookup({self.name(node.entries)}, {args[0]})"
            case Quantize(bounds=(low, high)):
                return f"quantize({args[0]}, {low}, {high}{f', zero={node.zero}' * bool(node.zero)})"
        if node.op in _INFIX:
            return f" {_INFIX[node.op]} ".join(args)
        name = {"cast": node.dtype.name, "bitcast": f"bits_as_{node.dtype}"}.get(node.op, node.op)
        return "acc" if node.op == "accumulator" else f"{name}({', '.join(args)})"


def _layout(view: View) -> str:
    strides = "" if view.is_dense else f" by {','.join(map(str, view.strides))}"
    shape = "×".join(f"({length})" if " " in str(length) else str(length) for length in view.shape)
    return f"[{shape}{strides}{f' from {view.offset}' if view.offset else ''}]"
