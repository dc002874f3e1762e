"""A .tflite file in the terms of `nnapy.loading`. A procedure is a subgraph, and a tensor keeps its index."""

from collections.abc import Iterable, Sequence

from nnapy.graph import Quantization
from nnapy.loading import Declared, EntryPoint, FrontEnd, Metadata, ProcedureGraph
from nnapy.tflite.convert import convert
from nnapy.tflite.file.description import ModelFile, SignatureDef, Subgraph
from nnapy.tflite.file.reader import read


class TfliteFrontEnd(FrontEnd):
    """With `preserve_all`, every tensor that a subgraph computes is one of its outputs.

    An input that is also a variable is an argument of each call, or with `keep_inputs` a variable.
    """

    def __init__(
        self, content: memoryview | ModelFile, preserve_all: bool = False, keep_inputs: bool = False
    ) -> None:
        self.file = file = content if isinstance(content, ModelFile) else read(content)
        self.preserve_all, self.description = preserve_all, file.description
        self._keep_inputs = keep_inputs
        self.signatures = tuple(signature.key for signature in file.signatures)
        main = file.subgraphs[0]
        unnamed = SignatureDef("", 0, _by_name(main, main.inputs), _by_name(main, main.outputs))
        signatures = sorted(file.signatures, key=lambda signature: signature.key != "serving_default")
        self.entry_points = [
            _entry_point(file.subgraphs[each.subgraph], each) for each in signatures or [unnamed]
        ]

    def procedure(self, number: int) -> ProcedureGraph:
        subgraph = self.file.subgraphs[number]
        outputs = _all_results(subgraph) if self.preserve_all else subgraph.outputs
        arguments = _stateless_inputs(subgraph) if self._keep_inputs else subgraph.inputs
        inputs, results = ([_port(subgraph, index) for index in side] for side in (arguments, outputs))
        subgraphs = list(self.file.subgraphs)
        subgraphs[number] = subgraph._replace(inputs=arguments)
        return ProcedureGraph(
            *convert(self.file._replace(subgraphs=tuple(subgraphs)), number, outputs), inputs, results
        )

    def census(self) -> tuple[Iterable[str], Iterable[str]]:
        subgraphs = self.file.subgraphs
        operators = (node.name for subgraph in subgraphs for node in subgraph.nodes)
        return operators, (tensor.type.lower() for subgraph in subgraphs for tensor in subgraph.tensors)

    def metadata(self) -> Metadata:
        from nnapy.tflite.file.metadata import TfliteMetadata  # zipfile is slow to import

        return TfliteMetadata(self.file)


def _port(subgraph: Subgraph, index: int) -> Declared:
    tensor = subgraph.tensors[index]
    pattern = tuple(None if length < 0 else length for length in tensor.shape_signature or tensor.shape)
    axis = tensor.quantized_dimension if len(tensor.scales) > 1 else None
    quantization = Quantization(tensor.scales, tensor.zero_points, axis) if tensor.scales else None
    return Declared(index, tensor.name, tensor.type.lower(), tensor.shape, pattern, quantization)


def _entry_point(subgraph: Subgraph, signature: SignatureDef) -> EntryPoint:
    def in_order(named: dict[str, int], order: Sequence[int]) -> dict[str, Declared]:
        positions = {index: position for position, index in enumerate(order)}
        names = sorted(named, key=lambda name: positions.get(named[name], -1))
        return {name: _port(subgraph, named[name]) for name in names}

    key, number, inputs, outputs = signature
    return EntryPoint(key, number, in_order(inputs, subgraph.inputs), in_order(outputs, subgraph.outputs))


def _by_name(subgraph: Subgraph, indexes: Sequence[int]) -> dict[str, int]:
    """Tensors by name. Names may be empty or repeated, and then gain their position."""
    named: dict[str, int] = {}
    for position, index in enumerate(indexes):
        name = subgraph.tensors[index].name
        while not name or name in named:
            name += f"#{position}"
        named[name] = index
    return named


def _stateless_inputs(subgraph: Subgraph) -> tuple[int, ...]:
    variables = {index for index in subgraph.inputs if subgraph.tensors[index].is_variable}
    if variables:  # One that nothing reads has no state.
        variables &= {index for node in subgraph.nodes for index in node.inputs}
    return tuple(index for index in subgraph.inputs if index not in variables)


def _all_results(subgraph: Subgraph) -> list[int]:
    computed = (index for node in subgraph.nodes for index in node.outputs)
    numeric = (index for index in computed if subgraph.tensors[index].dtype.kind in "biufc")
    return list(dict.fromkeys((*subgraph.outputs, *numeric)))
