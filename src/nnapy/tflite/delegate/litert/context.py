"""One of LiteRT's subgraphs, described in the terms of a .tflite file so that it converts as one."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, byref

from nnapy.graph import Array, BadState, OpFailed, Shape, limits
from nnapy.tflite.delegate.litert import abi
from nnapy.tflite.delegate.litert.options import read_options
from nnapy.tflite.file.description import Dimension, Node, Sparsity, Tensor
from nnapy.tflite.file.schema import BUILTINS

_MOST_TENSORS = 1 << 24
_LAST_TYPE = 64


class Context:
    """A TfLiteContext. Plans, nodes and partitions can be read only while the delegate is being applied."""

    def __init__(self, address: int) -> None:
        self.address = address
        self.native = abi.TfLiteContext.from_address(address)

    def check_layout(self) -> None:
        """Refuses a LiteRT whose structures are not the ones we know, before following their pointers."""
        count = self.native.tensor_count
        if count > _MOST_TENSORS or (count and not self.native.tensors):
            raise _unknown_layout("TfLiteContext")
        tensors = [self.native.tensors[index] for index in range(count)]
        if not all(map(_is_plausible, tensors)) or not all(map(_has_its_size, tensors)):
            raise _unknown_layout("TfLiteTensor")

    def plan(self) -> tuple[int, ...]:
        """The nodes, in the order that they run."""
        plan = ctypes.c_void_p()
        _check(self.native.get_execution_plan(self.address, byref(plan)), "list its nodes")
        return abi.read_array(plan.value)

    def node(self, index: int) -> Node:
        """A node whose options we cannot read has no name."""
        node_pointer, registration_pointer = POINTER(abi.TfLiteNode)(), POINTER(abi.TfLiteRegistration)()
        status = self.native.get_node(self.address, index, byref(node_pointer), byref(registration_pointer))
        _check(status, f"describe node {index}")
        node, registration = node_pointer[0], registration_pointer[0]
        inputs, outputs, intermediates = map(abi.read_array, (node.inputs, node.outputs, node.intermediates))
        described = Node("", inputs, outputs, intermediates=intermediates)
        name = BUILTINS[code] if 0 <= (code := registration.builtin_code) < len(BUILTINS) else ""
        if name == "CUSTOM":
            custom = ctypes.string_at(node.custom_data, node.custom_data_size) if node.custom_data else b""
            return described._replace(name=_text(registration.custom_name), custom_options=custom)
        options = read_options(name, node.builtin_data)
        return described if options is None else described._replace(name=name, options=options)

    def tensor(self, index: int) -> Tensor:
        """A constant's data is LiteRT's own memory. A form that we cannot read has the type VARIANT."""
        native = self.native.tensors[index]
        is_known = 0 < native.type < len(abi.TYPES) and native.quantization_type in abi.KNOWN_QUANTIZATIONS
        shape, signature = self.shape(index), abi.read_array(native.dims_signature)
        # A resize leaves the signature as it was.
        open_axes = {axis for axis, length in enumerate(signature) if length == -1}
        tensor = Tensor(
            _text(native.name),
            abi.TYPES[native.type] if is_known else "VARIANT",
            shape,
            tuple(-1 if axis in open_axes else length for axis, length in enumerate(shape)),
            is_variable=bool(native.is_variable),
            sparsity=_sparsity(native.sparsity[0]) if native.sparsity else None,
        )
        if native.allocation_type == abi.MAPPED:
            data = abi.memory(native)
            data.flags.writeable = False
            tensor = tensor._replace(data=data)
        if native.quantization_type == abi.AFFINE and native.quantization:
            affine = native.quantization[0]
            tensor = tensor._replace(
                scales=abi.read_array(affine.scales, ctypes.c_float),
                zero_points=abi.read_array(affine.zero_points),
                quantized_dimension=affine.dimension,
            )
        return tensor

    def shape(self, index: int) -> Shape:
        return abi.read_array(self.native.tensors[index].dims)

    def array(self, index: int) -> Array:
        """A tensor's memory, in place."""
        native = self.native.tensors[index]
        tensor = Tensor("", abi.TYPES[native.type], self.shape(index))
        size = math.prod(tensor.shape) * tensor.dtype.itemsize
        if (memory := abi.memory(native)).size < size:
            raise BadState(f"LiteRT's tensor {index} has {memory.size} bytes of memory, not {size}")
        return memory[:size].view(tensor.dtype).reshape(tensor.shape)

    def resize(self, index: int, shape: Shape) -> None:
        tensor = byref(self.native.tensors[index])
        _check(self.native.resize_tensor(self.address, tensor, abi.given_int_array(shape)), "resize a tensor")

    def make_dynamic(self, index: int) -> None:
        """Takes a tensor out of the arena, so that it can be resized during a run."""
        native = self.native.tensors[index]
        if native.allocation_type != abi.DYNAMIC:
            native.allocation_type, native.data = abi.DYNAMIC, None

    def partitions(self, nodes: Sequence[int]) -> list[tuple[int, ...]]:
        """The groups in which LiteRT would hand over `nodes`."""
        found, count = POINTER(abi.TfLiteDelegateParams)(), ctypes.c_int()
        status = self.native.preview_partitions(
            self.address, abi.int_array(nodes), byref(found), byref(count)
        )
        _check(status, "partition its graph")
        return [abi.read_array(found[number].nodes) for number in range(count.value)]

    def replace(self, nodes: Sequence[int], registration: abi.TfLiteRegistration, delegate: int) -> None:
        status = self.native.replace_nodes(self.address, registration, abi.int_array(nodes), delegate)
        _check(status, "hand over its nodes")

    def report(self, message: str) -> None:
        self.native.report_error(self.address, b"%s", message.encode(errors="replace"))


def _is_plausible(tensor: abi.TfLiteTensor) -> bool:
    """Judges by the fields that are not pointers."""
    return bool(
        0 <= tensor.type <= _LAST_TYPE
        and 0 <= tensor.allocation_type <= abi.LAST_ALLOCATION_TYPE
        and tensor.data_is_stale in (0, 1)
        and tensor.is_variable in (0, 1)
        and (tensor.buffer_handle == abi.NO_BUFFER_HANDLE or tensor.delegate)
    )


def _has_its_size(tensor: abi.TfLiteTensor) -> bool:
    """Checks the one kind of tensor whose size is certain: float32 in the arena."""
    if tensor.type != abi.TYPES.index("FLOAT32") or tensor.allocation_type != abi.ARENA or not tensor.bytes:
        return True
    if not tensor.dims or not 0 <= ctypes.c_int.from_address(tensor.dims).value <= limits.RANK.most:
        return False
    return bool(tensor.bytes == 4 * math.prod(abi.read_array(tensor.dims)))


def _unknown_layout(structure: str) -> OpFailed:
    return OpFailed(f"this LiteRT's {structure} has an unknown layout: use nnapy.tflite.Interpreter instead")


def _check(status: int, action: str) -> None:
    if status != abi.OK:
        raise OpFailed(f"LiteRT failed to {action} (status {status})")


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _sparsity(native: abi.TfLiteSparsity) -> Sparsity:
    dimensions = (
        Dimension(bool(d.is_sparse), d.dense_size, abi.read_array(d.segments), abi.read_array(d.indices))
        for d in native.dimensions[: native.dimension_count]
    )
    return Sparsity(
        abi.read_array(native.traversal_order), abi.read_array(native.block_map), tuple(dimensions)
    )
