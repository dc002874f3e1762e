"""The C headers, written from the table of functions and the runtime's enumerations."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, IntFlag

from nnapy.capi.android import HARDWARE_BUFFER_FUNCTIONS, SHARED_MEMORY_FUNCTIONS
from nnapy.capi.functions import CORE_FUNCTIONS, EXTENSION_FUNCTIONS
from nnapy.capi.handles import HARDWARE_BUFFERS, NNAPI_HANDLES, Handles
from nnapy.capi.parameters import Export
from nnapy.graph import DeviceType, FeatureLevel, OperandType, Preference, Priority, ResultCode
from nnapy.ops.registry import OperationCode
from nnapy.runtime import Duration, Usage
from nnapy.runtime.compilation import CACHE_TOKEN_BYTES
from nnapy.runtime.memory.hardware_buffer import READ_MASK, WRITE_MASK, Format
from nnapy.runtime.model.indexed import MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES

NNAPI_STRUCTS = """\
typedef int32_t ANeuralNetworksOperationType;

/* A dimension of 0 is unknown, and so is the rank of a tensor with none. */
typedef struct ANeuralNetworksOperandType {
    int32_t type; /* An OperandCode. */
    uint32_t dimensionCount;
    const uint32_t* dimensions;
    float scale; /* real = scale * (stored - zeroPoint). Both are 0 unless the type is quantized. */
    int32_t zeroPoint;
} ANeuralNetworksOperandType;

/* One scale for each index of the dimension channelDim. */
typedef struct ANeuralNetworksSymmPerChannelQuantParams {
    uint32_t channelDim;
    uint32_t scaleCount;
    const float* scales;
} ANeuralNetworksSymmPerChannelQuantParams;"""

HARDWARE_BUFFER_STRUCTS = """\
/* A BLOB's width is its size in bytes, and its height and layers are 1. */
typedef struct AHardwareBuffer_Desc {
    uint32_t width;
    uint32_t height;
    uint32_t layers;
    uint32_t format;
    uint64_t usage;
    uint32_t stride;
    uint32_t rfu0;
    uint64_t rfu1;
} AHardwareBuffer_Desc;

typedef struct ARect {
    int32_t left;
    int32_t top;
    int32_t right;
    int32_t bottom;
} ARect;"""

_PREFIX = "ANEURALNETWORKS_"
_FRAME = """\
/* {summary}
 * Written by `nnapy capi build`. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
{includes}
#ifdef __cplusplus
extern "C" {{
#endif

{body}

#ifdef __cplusplus
}}
#endif

#endif
"""


def prototype(function: Export) -> str:
    fields = function.fields[:-1] if function.returns.is_result else function.fields
    listed = ", ".join(f"{field.ctype} {field.name}" for field in fields)
    return f"{function.returns.ctype} {function.name}({listed or 'void'})"


def opaque_types(handles: Iterable[Handles]) -> str:
    return "\n".join(f"typedef struct {each.ctype} {each.ctype};" for each in handles)


def headers() -> dict[str, str]:
    """The text of each file of `include/android`."""
    codes = _members(OperandType) | _members(OperationCode)
    oem = {name: code for name, code in codes.items() if "OEM" in name}
    hardware_buffer = [*_buffer_enums(), opaque_types([HARDWARE_BUFFERS]), HARDWARE_BUFFER_STRUCTS]
    files = {
        "NeuralNetworksTypes.h": (
            "The constants and types of the Neural Networks API.",
            ["hardware_buffer.h"],
            [*_nnapi_enums(), opaque_types(NNAPI_HANDLES), NNAPI_STRUCTS],
        ),
        "NeuralNetworks.h": (
            "The Neural Networks API. An int result is a ResultCode, whose reason goes to standard error.",
            ["NeuralNetworksTypes.h"],
            _declarations(CORE_FUNCTIONS),
        ),
        "NeuralNetworksExtensions.h": (
            "Operations and types that a driver adds.",
            ["NeuralNetworks.h"],
            _declarations(EXTENSION_FUNCTIONS),
        ),
        "NeuralNetworksOEM.h": ("What extensions have replaced.", [], [_enum("", oem)]),
        "sharedmem.h": ("Memory behind a descriptor.", [], _declarations(SHARED_MEMORY_FUNCTIONS)),
        "hardware_buffer.h": (
            "Buffers that devices can share. Only a BLOB can hold a tensor.",
            [],
            [*hardware_buffer, *_declarations(HARDWARE_BUFFER_FUNCTIONS)],
        ),
    }
    return {name: _header(name, *contents) for name, contents in files.items()}


def _header(name: str, summary: str, includes: Sequence[str], parts: Sequence[str]) -> str:
    return _FRAME.format(
        summary=summary,
        guard=f"NNAPY_{name.upper().replace('.', '_')}",
        includes="".join(f'#include "{included}"\n' for included in includes),
        body="\n\n".join(parts),
    )


def _declarations(functions: Sequence[Export]) -> list[str]:
    return [
        f"/* {function.summary} */\n"
        + textwrap.fill(f"{prototype(function)};", 110, subsequent_indent="    ")
        for function in functions
    ]


def _members(kind: type[IntEnum] | type[IntFlag], prefix: str = "") -> dict[str, int]:
    return {prefix + name: int(member) for name, member in kind.__members__.items()}


def _enum(name: str, members: Mapping[str, int], prefix: str = _PREFIX) -> str:
    lines = "".join(f"    {prefix}{member} = {number},\n" for member, number in members.items())
    return f"typedef enum {name} {{\n{lines}}} {name};" if name else f"enum {{\n{lines}}};"


def _nnapi_enums() -> list[str]:
    enums: dict[str, Mapping[str, int]] = {
        "OperandCode": _members(OperandType),
        "OperationCode": _members(OperationCode),
        "FuseCode": {"FUSED_NONE": 0, "FUSED_RELU": 1, "FUSED_RELU1": 2, "FUSED_RELU6": 3},
        "PaddingCode": {"PADDING_SAME": 1, "PADDING_VALID": 2},
        "PreferenceCode": _members(Preference, "PREFER_"),
        "DeviceTypeCode": _members(DeviceType, "DEVICE_"),
        "FeatureLevelCode": _members(FeatureLevel, "FEATURE_"),
        "ResultCode": _members(ResultCode),
        "DurationCode": {
            "DURATION_ON_HARDWARE": Duration.ON_HARDWARE,
            "DURATION_IN_DRIVER": Duration.IN_DRIVER,
            "FENCED_DURATION_ON_HARDWARE": Duration.FENCED_ON_HARDWARE,
            "FENCED_DURATION_IN_DRIVER": Duration.FENCED_IN_DRIVER,
        },
        "PriorityCode": _members(Priority, "PRIORITY_"),
        "": {
            "MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES": MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES,
            "BYTE_SIZE_OF_CACHE_TOKEN": CACHE_TOKEN_BYTES,
        },
    }
    return [
        _enum(name, {member: number for member, number in members.items() if "OEM" not in member})
        for name, members in enums.items()
    ]


def _buffer_enums() -> list[str]:
    usages = _members(Usage) | {"CPU_READ_NEVER": 0, "CPU_WRITE_NEVER": 0}
    usages |= {
        "CPU_READ_MASK": READ_MASK,
        "CPU_WRITE_MASK": WRITE_MASK,
        "GPU_COLOR_OUTPUT": Usage.GPU_FRAMEBUFFER,
    }
    return [
        _enum("AHardwareBuffer_Format", _members(Format), "AHARDWAREBUFFER_FORMAT_"),
        _enum("AHardwareBuffer_UsageFlags", usages, "AHARDWAREBUFFER_USAGE_"),
    ]
