"""Lets a user supply a custom operator as a Python function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnapy.graph import Op
from nnapy.ops.python_function import PythonFunction
from nnapy.tflite.convert.operators import REGISTERED
from nnapy.tflite.convert.operators.rule import ANY_NUMBER, NodeSite, OperatorRule


def register_custom_op(
    name: str,
    function: Callable[..., Any],
    shapes: Callable[..., Sequence[Sequence[int]]] | None = None,
    *,
    options: bool = False,
) -> None:
    """Has the custom operator `name` run as `function`, in models loaded from now on.

    `function` receives a read-only array for each input, dequantized to float32 if it is quantized,
    and returns an array, or a tuple of them. With `options` it also gets the node's custom options,
    as bytes, in the keyword `options`.

    `shapes` receives the shape of each input and returns a list with the shape of each output.
    Without it, what follows the operator can be compiled only when the function has run.
    """

    def translate(site: NodeSite) -> Op:
        bound = partial(function, options=site.node.custom_options) if options else function
        return PythonFunction(label=name, function=bound, rule=shapes, count=len(site.outputs))

    REGISTERED[name] = OperatorRule((PythonFunction,), translate, 0, ANY_NUMBER, "any")
