"""Writes small .tflite files for tests, through LiteRT's own generated classes.

net = Net()
net.outputs = [net.op("ADD", [net.input([2, 3]), net.constant(np.float32([1, 2, 3]))], net.tensor([2, 3]))]
content = write(net)
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as fb

from nnapy.tflite.file.schema import OPTIONS_TABLES

ALIGNMENT = 16
# LiteRT reads these builtins' output types from options, where nnapy reads them from the tensors.
_TABLES = {
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "SHAPE": "ShapeOptions",
    "UNIQUE": "UniqueOptions",
}
_TABLES |= {name: table.name for name, table in OPTIONS_TABLES.items()}


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def make(kind, /, **fields):
    """The schema's object `kind`, with fields named as in the schema."""
    made = getattr(fb, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(made, _camel(name)), f"{kind} has no field {name}"
        setattr(made, _camel(name), value)
    return made


class Net:
    """One subgraph. Methods return tensor indexes."""

    def __init__(self, name="main"):
        self.name = name
        self.tensors, self.inputs, self.outputs = [], [], []
        self.operators = []  # (builtin or custom name, OperatorT)
        self.data = {}

    def tensor(self, shape=(), dtype="float32", scale=None, zero_point=0, axis=0, **fields):
        """`dtype` is a NumPy type or a name such as "int4"; `scale` is one number or one per channel."""
        kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        fields = {"name": f"t{len(self.tensors)}", "type": getattr(fb.TensorType, kind.upper())} | fields
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            zero_points = np.broadcast_to(np.int64(zero_point), scales.shape)
            fields["quantization"] = make(
                "QuantizationParameters", scale=scales, zero_point=zero_points, quantized_dimension=axis
            )
        self.tensors.append(make("Tensor", shape=list(shape), **fields))
        return len(self.tensors) - 1

    def input(self, *args, **kwargs):
        self.inputs.append(self.tensor(*args, **kwargs))
        return self.inputs[-1]

    def constant(self, value, shape=None, dtype=None, **kwargs):
        """`shape` and `dtype` describe a value that is packed or sparse."""
        value = np.asarray(value)
        index = self.tensor(value.shape if shape is None else shape, dtype or value.dtype, **kwargs)
        self.data[index] = np.frombuffer(value.tobytes(), np.uint8)
        return index

    def op(self, name, inputs, outputs, /, custom=None, intermediates=None, **options):
        """Adds a builtin, or with `custom` (its options' bytes) a custom operator. Returns `outputs`."""
        operator = make("Operator", inputs=list(inputs), outputs=np.atleast_1d(outputs).tolist())
        operator.intermediates = intermediates
        if custom is not None:
            operator.customOptions = np.frombuffer(custom, np.uint8)
        elif name in _TABLES:
            table = _TABLES[name]
            second = hasattr(fb.BuiltinOptions2, table)
            union, codes = (
                ("builtinOptions2", fb.BuiltinOptions2) if second else ("builtinOptions", fb.BuiltinOptions)
            )
            setattr(operator, f"{union}Type", getattr(codes, table))
            setattr(operator, union, make(table, **options))
        self.operators.append((name, operator))
        return outputs


def model(*nets, signatures=None):
    """The ModelT of these subgraphs. `signatures` maps a key to (subgraph, {name: input}, {name: output})."""
    made = make(
        "Model", version=3, buffers=[make("Buffer")], operator_codes=[], subgraphs=[], signature_defs=[]
    )
    for net in nets:
        for index, data in net.data.items():
            net.tensors[index].buffer = len(made.buffers)
            made.buffers.append(make("Buffer", data=data))
        for name, operator in net.operators:
            custom = operator.customOptions is not None
            code = getattr(fb.BuiltinOperator, "CUSTOM" if custom else name)
            operator.opcodeIndex = len(made.operatorCodes)
            made.operatorCodes.append(
                make("OperatorCode", builtin_code=code, deprecated_builtin_code=min(code, 127))
            )
            made.operatorCodes[-1].customCode = name if custom else None
            made.operatorCodes[-1].version = 2 if name == "BROADCAST_TO" else 1  # It has no version 1.
        operators = [operator for _, operator in net.operators]
        ends = {"inputs": list(net.inputs), "outputs": list(net.outputs)}
        made.subgraphs.append(
            make("SubGraph", name=net.name, tensors=net.tensors, operators=operators, **ends)
        )
    for key, (subgraph, *sides) in (signatures or {}).items():
        inputs, outputs = ([make("TensorMap", name=n, tensor_index=i) for n, i in s.items()] for s in sides)
        made.signatureDefs.append(
            make("SignatureDef", signature_key=key, subgraph_index=subgraph, inputs=inputs, outputs=outputs)
        )
    return made


class _AligningBuilder(flatbuffers.Builder):
    def CreateNumpyVector(self, x):
        self.Prep(ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)


def pack(made):
    builder = _AligningBuilder()
    builder.Finish(made.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def write(*nets, signatures=None):
    return pack(model(*nets, signatures=signatures))


def sparse(matrix, block=()):
    """The arguments of `Net.constant` for compressed sparse rows, of single values or of blocks."""
    rows, columns = block or (1, 1)
    blocks = matrix.reshape(len(matrix) // rows, rows, -1, columns).swapaxes(1, 2)
    kept = blocks.any(axis=(2, 3))
    arrays = {"array_segments": np.cumsum([0, *kept.sum(axis=1)]), "array_indices": kept.nonzero()[1]}
    compressed = {name: make("Int32Vector", values=values.tolist()) for name, values in arrays.items()}
    compressed |= {f"{name}_type": fb.SparseIndexVector.Int32Vector for name in arrays}
    dimensions = [make("DimensionMetadata", dense_size=size) for size in (len(blocks), *block)]
    dimensions.insert(1, make("DimensionMetadata", format=fb.DimensionType.SPARSE_CSR, **compressed))
    sparsity = make(
        "SparsityParameters",
        traversal_order=list(range(len(dimensions))),
        block_map=list(range(len(block))),
        dim_metadata=dimensions,
    )
    return {"value": blocks[kept], "shape": matrix.shape, "sparsity": sparsity}
