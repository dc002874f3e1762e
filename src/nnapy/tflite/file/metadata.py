"""What a model's TFLite metadata says about using it: the labels, and what its inputs and outputs hold."""

import io
import math
import zipfile
import zlib
from typing import Literal

from nnapy.graph import BadData, limits
from nnapy.graph.backing import keep
from nnapy.loading import DetectorOutputs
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
_NORMALIZATION_OPTIONS = 1
_PROPERTIES = {"BoundingBoxProperties": 3, "AudioProperties": 4}
_BOX_FORMS: dict[int, Literal["corners", "corner", "centre"]] = {1: "corners", 2: "corner", 3: "centre"}
# TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS.
_LABEL_FILES = (2, 3)
_LABEL_BYTES = limits.Limit("label bytes", 64 << 20)


def labels(model: ModelFile) -> list[str] | None:
    """The labels of the first output that has any. They are in a zip archive appended to the file."""
    _, outputs = _tensor_metadata(model, "output")
    for tensor in outputs:
        for file in tensor["associated_files"]:
            if file["type"] in _LABEL_FILES:
                return _appended_file(model, file["name"]).decode("utf-8-sig", "replace").splitlines()
    return None


def normalization(model: ModelFile, input: int = 0) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and the deviation, one or one per channel: the input is (pixel - mean) / deviation."""
    file, inputs = _tensor_metadata(model, "input")
    for unit in inputs[input]["process_units"] if input < len(inputs) else ():
        if unit["options_type"] == _NORMALIZATION_OPTIONS and unit["options"]:
            options = file.table(unit["options"], "NormalizationOptions")
            mean, std = options["mean"], options["std"]
            if not mean or not std or 0 in std or not math.isfinite(sum(mean + std)):
                raise BadData(f"the model's metadata has an unusable normalization: mean {mean}, std {std}")
            return mean, std
    return None


def sound_format(model: ModelFile, input: int) -> tuple[int, int] | None:
    file, inputs = _tensor_metadata(model, "input")
    found = _properties(file, inputs[input], "AudioProperties") if input < len(inputs) else None
    return (found["sample_rate"], found["channels"]) if found else None


def detector_outputs(model: ModelFile) -> DetectorOutputs | None:
    """The outputs have the names that TFLite's metadata writer and its task library agree on."""
    file, outputs = _tensor_metadata(model, "output")
    places = {tensor["name"]: place for place, tensor in enumerate(outputs)}
    if not places.keys() >= {"location", "category", "score"}:
        return None
    box = _properties(file, outputs[places["location"]], "BoundingBoxProperties")
    if not box or box["type"] not in _BOX_FORMS:
        return None
    if sorted(order := box["index"] or (0, 1, 2, 3)) != [0, 1, 2, 3]:
        raise BadData(f"the model's metadata orders the four numbers of a box as {list(order)}")
    roles = places["location"], places["category"], places["score"], places.get("number of detections")
    return DetectorOutputs(*roles, _BOX_FORMS[box["type"]], order, bool(box["coordinate_type"]))


def _properties(file: Flatbuffer, tensor: Table, kind: str) -> Table | None:
    content = tensor["content"]
    if content and content["properties_type"] == _PROPERTIES[kind] and content["properties"]:
        return file.table(content["properties"], kind)
    return None


def _tensor_metadata(model: ModelFile, side: str) -> tuple[Flatbuffer, list[Table]]:
    stored = model.metadata.get("TFLITE_METADATA", memoryview(b""))
    keep(stored)
    file = Flatbuffer(stored, _LAYOUTS)
    try:
        subgraphs = file.root("ModelMetadata")["subgraph_metadata"] if stored else ()
    except BadData as error:
        raise error.within("the model's metadata is corrupt") from None
    return file, subgraphs[0][f"{side}_tensor_metadata"] if subgraphs else []


def _appended_file(model: ModelFile, name: str) -> bytes:
    keep(model.content)
    try:
        with zipfile.ZipFile(io.BytesIO(model.content)) as archive:
            _LABEL_BYTES.check(archive.getinfo(name).file_size)
            with archive.open(name) as file:
                return file.read(_LABEL_BYTES.most)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError, EOFError, OSError) as error:
        raise BadData(f"the file {name!r} that the model's metadata names cannot be read: {error}") from None
