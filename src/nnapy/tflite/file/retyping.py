"""Corrects stale types. Many LiteRT kernels give their output an input's type, whatever the file says."""

from collections.abc import Sequence

from nnapy.tflite.file.description import Node, Tensor

# The input whose type each operator's first output takes.
_SOURCES = {
    **dict.fromkeys(
        """ADD_N BITWISE_XOR CEIL DENSIFY DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FAKE_QUANT FLOOR FLOOR_DIV
        FLOOR_MOD GATHER GATHER_ND MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM NEG POW PRELU RANGE
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RIGHT_SHIFT ROUND TOPK_V2 ZEROS_LIKE""".split(),  # noqa: SIM905
        0,
    ),
    **dict.fromkeys(
        ("ADD", "DIV", "FILL", "SCATTER_ND", "SELECT", "SELECT_V2", "SQUARED_DIFFERENCE", "SUB"), 1
    ),
    **dict.fromkeys(("ONE_HOT", "SPARSE_TO_DENSE"), 2),
}


def retyped(tensors: Sequence[Tensor], nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    """The tensors with the types that they have once LiteRT has allocated them."""
    corrected = list(tensors)
    for node in nodes:
        position = _SOURCES.get(node.name) if node.custom_options is None else None
        if position is None or position >= len(node.inputs):
            continue
        if node.inputs[position] == -1 or not node.outputs:
            continue
        source, output = corrected[node.inputs[position]], corrected[node.outputs[0]]
        if output.type != source.type and output.data is None:
            corrected[node.outputs[0]] = output._replace(type=source.type)
    return tuple(corrected)
