"""What a model's TFLite metadata says about using it: the labels, and what its inputs and outputs hold."""

import io
import math
import zipfile
import zlib
from typing import Literal

from nnapy.graph import BadData, limits
from nnapy.graph.backing import keep
from nnapy.loading import DetectorOutputs, Metadata
from nnapy.tflite.file.description import ModelFile
from nnapy.tflite.file.flatbuffer import Flatbuffer, Table, layout

_LAYOUTS = {
    "ModelMetadata": layout("- - - subgraph_metadata:[SubGraphMetadata]"),
    "SubGraphMetadata": layout(
        "- - input_tensor_metadata:[TensorMetadata] output_tensor_metadata:[TensorMetadata]"
    ),
    "TensorMetadata": layout(
        "name:str - - content:Content process_units:[ProcessUnit] - associated_files:[AssociatedFile]"
    ),
    "Content": layout("properties_type:B properties:union"),
    "BoundingBoxProperties": layout("index:[I] type:b coordinate_type:b"),
    "AudioProperties": layout("sample_rate:I channels:I"),
    "ProcessUnit": layout("options_type:B options:union"),
    "NormalizationOptions": layout("mean:[f] std:[f]"),
    "AssociatedFile": layout("name:str - type:b"),
}
_UNION_CODES = {"NormalizationOptions": 1, "BoundingBoxProperties": 3, "AudioProperties": 4}
_BOX_FORMS: dict[int, Literal["corners", "corner", "centre"]] = {1: "corners", 2: "corner", 3: "centre"}
# TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS.
_LABEL_FILES = (2, 3)
_LABEL_BYTES = limits.Limit("label bytes", 64 << 20)


class TfliteMetadata(Metadata):
    def __init__(self, model: ModelFile) -> None:
        stored = model.metadata.get("TFLITE_METADATA", memoryview(b""))
        keep(stored)
        self._model, self._file = model, Flatbuffer(stored, _LAYOUTS)
        with BadData.raised_in("the model's metadata is corrupt"):
            subgraphs = self._file.root("ModelMetadata")["subgraph_metadata"] if stored else ()
        self._inputs = subgraphs[0]["input_tensor_metadata"] if subgraphs else []
        self._outputs = subgraphs[0]["output_tensor_metadata"] if subgraphs else []

    def labels(self) -> list[str] | None:
        """Those of the first output that has any. They are in a zip archive appended to the file."""
        for file in (file for tensor in self._outputs for file in tensor["associated_files"]):
            if file["type"] in _LABEL_FILES:
                return _appended_file(self._model, file["name"]).decode("utf-8-sig", "replace").splitlines()
        return None

    def normalization(self, input: int) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        for unit in self._inputs[input]["process_units"] if input < len(self._inputs) else ():
            if options := self._member(unit, "options", "NormalizationOptions"):
                mean, std = options["mean"], options["std"]
                if mean and std and 0 not in std and math.isfinite(sum(mean + std)):
                    return mean, std
                raise BadData(f"the model's metadata has an unusable normalization: mean {mean}, std {std}")
        return None

    def sound_format(self, input: int) -> tuple[int, int] | None:
        content = self._inputs[input]["content"] if input < len(self._inputs) else None
        found = self._member(content, "properties", "AudioProperties")
        return (found["sample_rate"], found["channels"]) if found else None

    def detector_outputs(self) -> DetectorOutputs | None:
        """The outputs have the names that TFLite's metadata writer and its task library agree on."""
        places = {tensor["name"]: place for place, tensor in enumerate(self._outputs)}
        if not places.keys() >= {"location", "category", "score"}:
            return None
        content = self._outputs[places["location"]]["content"]
        box = self._member(content, "properties", "BoundingBoxProperties")
        if not box or box["type"] not in _BOX_FORMS:
            return None
        if sorted(order := box["index"] or (0, 1, 2, 3)) != [0, 1, 2, 3]:
            raise BadData(f"the model's metadata orders the four numbers of a box as {list(order)}")
        roles = places["location"], places["category"], places["score"], places.get("number of detections")
        return DetectorOutputs(*roles, _BOX_FORMS[box["type"]], order, bool(box["coordinate_type"]))

    def _member(self, table: Table | None, union: str, kind: str) -> Table | None:
        """What a union holds, if it is of this kind."""
        if table and table[f"{union}_type"] == _UNION_CODES[kind] and table[union]:
            return self._file.table(table[union], kind)
        return None


def _appended_file(model: ModelFile, name: str) -> bytes:
    keep(model.content)
    try:
        with zipfile.ZipFile(io.BytesIO(model.content)) as archive:
            _LABEL_BYTES.check(archive.getinfo(name).file_size)
            with archive.open(name) as file:
                return file.read(_LABEL_BYTES.most)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError, EOFError, OSError) as error:
        raise BadData(f"the file {name!r} that the model's metadata names cannot be read: {error}") from None
