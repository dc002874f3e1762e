"""The printed form of views, formulas and steps. docs/architecture.md says how to read it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir.expr import Const, Expr, Load, Lookup, Position, Quantize
from nnapy.compiler.ir.steps import Loop, Program, Step
from nnapy.compiler.ir.view import RawBuffer, View

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "shl": "<<", "shr": ">>",
    "and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip


def printed(item: Program | Step | Loop | Expr | View) -> str:
    if isinstance(item, Program):
        return "\n".join(Printer(item).steps(item.steps))
    if isinstance(item, Step | Loop):
        return "\n".join(Printer().steps([item]))
    return Printer().value(item)


class Printer:
    """Names each buffer when it first meets it: `c` for a constant, `p` for a loop's port, or else `t`."""

    def __init__(self, program: Program | None = None) -> None:
        self._names: dict[RawBuffer, str] = {}
        self._counts: Counter[str] = Counter()
        for prefix, views in (("in", program.inputs), ("out", program.outputs)) if program else ():
            self._names |= {view.buffer: f"{prefix}{place}" for place, view in enumerate(views) if view}

    def name(self, buffer: RawBuffer) -> str:
        if buffer not in self._names:
            prefix = "t" if buffer.is_temporary else "p" if buffer.external else "c"
            self._names[buffer] = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
        return self._names[buffer]

    def steps(self, steps: Sequence[Step | Loop]) -> list[str]:
        return [
            line
            for step in steps
            for line in (self._loop(step) if isinstance(step, Loop) else self._step(step))
        ]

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
        return [heading, *(f"    {line}" for line in self.steps(loop.body))]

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
    return f"[{'×'.join(map(str, view.shape))}{strides}{f' from {view.offset}' if view.offset else ''}]"
