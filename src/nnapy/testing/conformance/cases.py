"""Android's conformance cases: their file format, and the variants that some modes derive from them."""

import base64
import json
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, OperandType
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES

_OPENERS: dict[str, Callable[..., Any]] = {".jsonl.xz": lzma.open, ".jsonl": open}
# Types that cases name differently from the API.
_TYPE_ALIASES = {"SUBGRAPH": "MODEL"}


class CaseOperand(NamedTuple):
    type: OperandType
    dimensions: tuple[int, ...]
    scale: float
    zero_point: int
    lifetime: str
    # The channel dimension and the scales.
    per_channel: tuple[int, tuple[float, ...]] | None
    ignored: bool
    data: bytes

    @property
    def values(self) -> Array:
        return np.frombuffer(self.data, OPERAND_TYPES[self.type].dtype)


class CaseOperation(NamedTuple):
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class CaseGraph(NamedTuple):
    operands: tuple[CaseOperand, ...]
    operations: tuple[CaseOperation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Case(NamedTuple):
    name: str
    main: CaseGraph
    referenced: tuple[CaseGraph, ...]
    relaxed: bool
    multinomial_tolerance: float
    expect_failure: bool
    min_version: str

    @property
    def graphs(self) -> tuple[CaseGraph, ...]:
        return (self.main, *self.referenced)

    @property
    def inputs(self) -> list[CaseOperand]:
        return [self.main.operands[index] for index in self.main.inputs]

    @property
    def outputs(self) -> list[CaseOperand]:
        return [self.main.operands[index] for index in self.main.outputs]

    @property
    def operation_names(self) -> set[str]:
        return {operation.name for graph in self.graphs for operation in graph.operations}

    @property
    def operand_types(self) -> set[OperandType]:
        return {operand.type for graph in self.graphs for operand in graph.operands}

    def with_operands(self, change: Callable[[CaseOperand], CaseOperand]) -> "Case":
        main, *referenced = (
            graph._replace(operands=tuple(map(change, graph.operands))) for graph in self.graphs
        )
        return self._replace(main=main, referenced=tuple(referenced))


def case_files(root: Path) -> list[Path]:
    """The files of cases at any depth under `root`, or `root` itself if it is a file."""
    found = [root] if root.is_file() else sorted(root.rglob("*.jsonl*"))
    # Archives made on macOS hold a "._" file of metadata beside each real one.
    files = [path for path in found if path.name.endswith(tuple(_OPENERS)) and not path.name.startswith("._")]
    if not files:
        raise BadData(
            f"{root} " + ("holds no .jsonl.xz or .jsonl file" if root.exists() else "does not exist")
        )
    return files


def load_cases(root: Path) -> Iterator[Case]:
    """The cases of a file, or of all the files under a folder."""
    for path in case_files(root):
        opener = next(opener for suffix, opener in _OPENERS.items() if path.name.endswith(suffix))
        try:
            with opener(path, "rt", encoding="utf-8-sig") as lines:
                for number, line in enumerate(lines, 1):
                    if line.strip():
                        yield _parsed(line, f"{path}, line {number}")
        except (lzma.LZMAError, EOFError, UnicodeDecodeError) as error:
            raise BadData(f"{path} cannot be read: {error}") from None


def with_unknown_output_dimensions(case: Case) -> Case:
    def forget(operand: CaseOperand) -> CaseOperand:
        is_output = operand.lifetime == "SUBGRAPH_OUTPUT"
        return operand._replace(dimensions=(0,) * len(operand.dimensions)) if is_output else operand

    return case.with_operands(forget)


def with_signed_quantization(case: Case) -> Case:
    def make_signed(operand: CaseOperand) -> CaseOperand:
        if operand.type != OperandType.TENSOR_QUANT8_ASYMM:
            return operand
        return operand._replace(
            type=OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
            zero_point=operand.zero_point - 128,
            data=(operand.values ^ 0x80).tobytes(),
        )

    return case.with_operands(make_signed)


def _parsed(line: str, place: str) -> Case:
    try:
        fields = json.loads(line)
        return Case(
            str(fields["name"]),
            _graph(fields["main"]),
            tuple(map(_graph, fields["referenced"])),
            bool(fields["relaxed"]),
            float(fields["multinomial_tolerance"]),
            bool(fields["expect_failure"]),
            str(fields["min_version"]),
        )
    except KeyError as error:
        raise BadData(f"{place}: not a case: {error} is missing or unknown") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise BadData(f"{place}: not a case: {error}") from None


def _graph(fields: dict[str, Any]) -> CaseGraph:
    operands = tuple(map(_operand, fields["operands"]))
    inputs, outputs = tuple(fields["input_indexes"]), tuple(fields["output_indexes"])
    if strays := [index for index in inputs + outputs if index not in range(len(operands))]:
        raise ValueError(f"it has no operand {strays[0]}")
    operations = (
        CaseOperation(op["type"], tuple(op["inputs"]), tuple(op["outputs"])) for op in fields["operations"]
    )
    return CaseGraph(operands, tuple(operations), inputs, outputs)


def _operand(fields: dict[str, Any]) -> CaseOperand:
    channels = fields["channel_quant"]
    return CaseOperand(
        OperandType[_TYPE_ALIASES.get(fields["type"], fields["type"])],
        tuple(fields["dimensions"]),
        fields["scale"],
        fields["zero_point"],
        fields["lifetime"],
        (channels["channel_dim"], tuple(channels["scales"])) if channels else None,
        fields["ignored"],
        base64.b64decode(fields["data"], validate=True),
    )
