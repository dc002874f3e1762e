"""The structures of LiteRT's `common.h`. Its wheels export no accessors, so these are read directly."""

import ctypes
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p
from typing import Any

import numpy as np

from nnapy.graph import Array

OK, FAILED = 0, 1
# TfLiteAllocationType
MAPPED, ARENA, DYNAMIC, LAST_ALLOCATION_TYPE = 1, 2, 4, 8
# TfLiteQuantizationType
KNOWN_QUANTIZATIONS = UNQUANTIZED, AFFINE = 0, 1
NO_BUFFER_HANDLE = -1
ALLOW_DYNAMIC_TENSORS = 1

# TfLiteType, whose numbers are not the file's.
TYPES = (
    "", "FLOAT32", "INT32", "UINT8", "INT64", "STRING", "BOOL", "INT16", "COMPLEX64", "INT8", "FLOAT16",
    "FLOAT64", "COMPLEX128", "UINT64", "RESOURCE", "VARIANT", "UINT32", "UINT16", "INT4", "BFLOAT16", "INT2",
    "UINT4",
)  # fmt: skip


def _pointers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names.split()]


class TfLiteAffineQuantization(Structure):
    _fields_ = [*_pointers("scales zero_points"), ("dimension", c_int)]


class TfLiteDimensionMetadata(Structure):
    _fields_ = [("is_sparse", c_int), ("dense_size", c_int), *_pointers("segments indices")]


class TfLiteSparsity(Structure):
    _fields_ = [
        *_pointers("traversal_order block_map"),
        ("dimensions", POINTER(TfLiteDimensionMetadata)),
        ("dimension_count", c_int),
    ]


class TfLiteTensor(Structure):
    _fields_ = [
        ("type", c_int),
        *_pointers("data dims"),
        ("scale", ctypes.c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_uint8),
        ("is_variable", c_uint8),
        ("quantization_type", c_int),
        ("quantization", POINTER(TfLiteAffineQuantization)),
        ("sparsity", POINTER(TfLiteSparsity)),
        ("dims_signature", c_void_p),
    ]


class TfLiteNode(Structure):
    _fields_ = [
        *_pointers("inputs outputs intermediates temporaries user_data builtin_data custom_data"),
        ("custom_data_size", c_int),
    ]


Init = CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)
Free = CFUNCTYPE(None, c_void_p, c_void_p)
# A node's prepare and invoke, and the delegate's own Prepare.
NodeCallback = CFUNCTYPE(c_int, c_void_p, c_void_p)


class TfLiteRegistration(Structure):
    _fields_ = [
        ("init", Init),
        ("free", Free),
        ("prepare", NodeCallback),
        ("invoke", NodeCallback),
        ("profiling_string", c_void_p),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        # It is passed by value, and grows from one version to the next: what we do not know is zero.
        ("later_fields", c_void_p * 16),
    ]


class TfLiteDelegate(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("prepare", NodeCallback),
        *_pointers("copy_from_buffer_handle copy_to_buffer_handle free_buffer_handle"),
        ("flags", c_int64),
        ("later_fields", c_void_p * 8),
    ]


class TfLiteDelegateParams(Structure):
    _fields_ = _pointers("delegate nodes inputs outputs")


class TfLiteContext(Structure):
    _fields_ = [
        ("tensor_count", c_size_t),
        ("get_execution_plan", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("tensors", POINTER(TfLiteTensor)),
        ("implementation", c_void_p),
        ("resize_tensor", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
        ("report_error", CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)),
        ("add_tensors", c_void_p),
        ("get_node", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)),
        ("replace_nodes", CFUNCTYPE(c_int, c_void_p, TfLiteRegistration, c_void_p, c_void_p)),
        ("threads", c_int),
        *_pointers("get_external_context set_external_context"),
        ("allow_fp16", c_uint8),
        *_pointers(
            "profiler allocate_persistent allocate_for_eval request_scratch get_scratch resize_explicit"
        ),
        ("preview_partitions", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
    ]


def read_array(address: int | None, element: Any = c_int) -> tuple[Any, ...]:
    """The elements of a TfLiteIntArray or a TfLiteFloatArray: none if it is null."""
    if not address:
        return ()
    return tuple((element * c_int.from_address(address).value).from_address(address + 4)[:])


def int_array(values: Sequence[int]) -> ctypes.Array[c_int]:
    return (c_int * (len(values) + 1))(len(values), *values)


_malloc = ctypes.CDLL(None).malloc
_malloc.argtypes, _malloc.restype = [c_size_t], c_void_p


def given_int_array(values: Sequence[int]) -> int:
    """A TfLiteIntArray for LiteRT to keep and to free."""
    array = int_array(values)
    address: int | None = _malloc(ctypes.sizeof(array))
    if address is None:
        raise MemoryError
    ctypes.memmove(address, array, ctypes.sizeof(array))
    return address


def memory(tensor: TfLiteTensor) -> Array:
    """A tensor's bytes, in place."""
    if not tensor.data or not tensor.bytes:
        return np.empty(0, np.uint8)
    return np.frombuffer((c_uint8 * tensor.bytes).from_address(tensor.data), np.uint8)
