"""Our table of the schema against the classes that LiteRT generates from it."""

import inspect
import re

import pytest
from ai_edge_litert import schema_py_generated as fb

from nnapy.tflite.file import schema

SCALARS = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Int64": "q", "Uint64": "Q",
    "Float32": "f", "Uint16": "H",
}  # fmt: skip


@pytest.mark.parametrize(
    ("names", "enumeration"), [(schema.BUILTINS, fb.BuiltinOperator), (schema.TENSOR_TYPES, fb.TensorType)]
)
def test_enumerations(names, enumeration):
    assert [getattr(enumeration, name) for name in names] == list(range(len(names)))


def test_union_members():
    for table in schema.OPTIONS_TABLES.values():
        union = fb.BuiltinOptions2 if table.union.endswith("2") else fb.BuiltinOptions
        assert getattr(union, table.name) == table.code
    assert all(
        getattr(fb.SparseIndexVector, name) == code for code, name in schema.SPARSE_INDEX_VECTORS.items()
    )
    assert fb.QuantizationDetails.BlockwiseQuantization == schema.BLOCKWISE_QUANTIZATION


@pytest.mark.parametrize("table", schema.LAYOUTS)
def test_fields_have_their_slots_types_and_defaults(table):
    for slot, field in enumerate(schema.LAYOUTS[table]):
        if not field.kind:
            continue
        name = field.name.title().replace("_", "")
        writer = inspect.getsource(getattr(fb, f"{table}Add{name}"))
        kind, their_slot, default = re.search(r"Prepend(\w+)Slot\((\d+), .*, (\S+)\)", writer).groups()
        assert int(their_slot) == slot
        if len(field.kind) == 1:
            assert (SCALARS[kind], float(default)) == (field.kind, field.default)
        else:
            assert kind == "UOffsetTRelative"
        if len(field.kind) == 3 and field.kind.startswith("["):
            reader = inspect.getsource(getattr(getattr(fb, table), f"{name}AsNumpy"))
            assert f"[{SCALARS[re.search(r'number_types.([A-Za-z0-9]+)Flags, o', reader)[1]]}]" == field.kind
