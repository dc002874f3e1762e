"""Writes docs/tflite-operators.md from the operator mapping."""

from collections import Counter

from nnapy.tflite.convert.operators import builtin_rule, known_custom
from nnapy.tflite.convert.operators.rule import OperatorRule
from nnapy.tflite.file.schema import BUILTINS

# Codes of the schema that are no operator.
_MARKERS = ("CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES")
# Known as soon as the inputs' shapes are, or stepped through by the runtime around compiled subgraphs.
_NEED_NO_KERNEL = ("SHAPE", "RANK", "RANGE", "IF", "WHILE")

_PAGE = """\
# TFLite operators

Of the {total} builtin operators, {compiled} are compiled, {reference} are reference only and
{refused} are refused. `python tools/tflite_table.py` writes this page.

| Status | Meaning |
| --- | --- |
| compiled | Runs as generated code on `nnapy-cpu`, or is resolved before the model runs. |
| reference only | Runs in NumPy on `nnapi-reference`. The operators around it are still compiled. |
| refused | Loading fails, with one message that names every such operator in the model. |

An operator whose shapes depend on the input's values, or whose element types `nnapy-cpu` lacks, also runs
on the reference. `nnapy inspect` shows where each operator of a model runs, and why.

IF and WHILE are compiled with the rest of the model if all that they call is,
[for any trip count](sizes.md#loops). Otherwise the runtime steps through them.

## Storage forms

| Form | Handling |
| --- | --- |
| float32, float16, int8, uint8, int16, bool, wider integers, complex; rank 0 to 16 | Used as stored. |
| int4, int2 and bfloat16 constants | Widened at load. |
| int4, uint4 and int2 activations | Held in bytes. The delegate leaves them to LiteRT. |
| uint8 weights with a zero point of 0, beside floats | Read as int8, as old files meant them. |
| An output type that LiteRT's kernel overrules with an input's | Overruled in the same way. |
| An input that is also a variable | A variable in `Interpreter`. With `load`, an input of each call. |
| Blockwise quantized weights | Turned into float32 at load. |
| Sparse constants, with or without DENSIFY | Made dense at load. |
| Dynamic range (only the weights are int8) | `nnapy-cpu` may round activations to 8 bits, as LiteRT does. |
| Variable tensors and resource variables | Kept between runs. One that nothing initializes starts at zero. |
| Buffers stored after the flatbuffer | Used as stored. |
| Strings, variants, 8-bit floats, weights in another file, custom and multi-axis quantization | Refused. |
| Shuffled FULLY_CONNECTED weights, the basic LSTM kernel, LSTM with an 8-bit cell | Refused. |

## Builtin operators

| Operator | Status |
| --- | --- |
{builtins}

## Custom operators

Others can be [registered as Python functions](tflite.md#custom-operators).

| Operator | Status |
| --- | --- |
{custom}
"""


def operator_page() -> str:
    def status(name: str, rule: OperatorRule | None) -> str:
        if rule is None:
            return "refused"
        has_kernels = all(record.compiled for record in rule.records)
        return "compiled" if has_kernels or name in _NEED_NO_KERNEL else "reference only"

    def rows(statuses: dict[str, str]) -> str:
        return "\n".join(f"| {name} | {statuses[name]} |" for name in sorted(statuses))

    builtins = {name: status(name, builtin_rule(name)) for name in BUILTINS if name not in _MARKERS}
    counts = Counter(value.split()[0] for value in builtins.values())
    return _PAGE.format(
        total=len(builtins),
        **{word: counts[word] for word in ("compiled", "reference", "refused")},
        builtins=rows(builtins),
        custom=rows({name: status(name, rule) for name, rule in known_custom.RULES.items()}),
    )


if __name__ == "__main__":
    print(operator_page(), end="")
