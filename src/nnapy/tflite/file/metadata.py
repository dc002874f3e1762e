"""What a model's TFLite metadata says about using it: the labels, and how to normalize the input."""

import io
import math
import zipfile
import zlib

from nnapy.graph import BadData, limits
from nnapy.graph.backing import keep
from nnapy.tflite.file.description import ModelFile
from nnapy.tflite.file.flatbuffer import Flatbuffer, Table, layout

_LAYOUTS = {
    "ModelMetadata": layout("- - - subgraph_metadata:[SubGraphMetadata]"),
    "SubGraphMetadata": layout(
        "- - input_tensor_metadata:[TensorMetadata] output_tensor_metadata:[TensorMetadata]"
    ),
    "TensorMetadata": layout("- - - - process_units:[ProcessUnit] - associated_files:[AssociatedFile]"),
    "ProcessUnit": layout("options_type:B options:union"),
    "NormalizationOptions": layout("mean:[f] std:[f]"),
    "AssociatedFile": layout("name:str - type:b"),
}
_NORMALIZATION_OPTIONS = 1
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
