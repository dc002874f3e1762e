"""The mapping from TFLite's operators to the records, for files and for the LiteRT delegate alike."""

from functools import cache
from importlib import import_module

from nnapy.tflite.convert.operators.rule import OperatorRule
from nnapy.tflite.file.description import Node

# The commonest first: a family is imported only when a model reaches it.
_FAMILIES = ("layers", "movement", "elementwise", "control", "recurrent", "rare")

# Users' own operators, which take precedence.
REGISTERED: dict[str, OperatorRule] = {}


@cache
def builtin_rule(name: str) -> OperatorRule | None:
    for family in _FAMILIES:
        rules: dict[str, OperatorRule] = import_module(f"{__name__}.{family}").RULES
        if name in rules:
            return rules[name]
    return None


def rule_for(node: Node) -> OperatorRule | None:
    if node.custom_options is None:
        return builtin_rule(node.name)
    from nnapy.tflite.convert.operators.known_custom import RULES

    return REGISTERED.get(node.name) or RULES.get(node.name)
