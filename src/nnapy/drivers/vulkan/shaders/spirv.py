"""The binary form of a SPIR-V 1.5 module of one compute shader, with the numbers of its specification."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

OPCODES = {
    "Extension": 10, "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15,
    "ExecutionMode": 16, "Capability": 17, "TypeVoid": 19, "TypeBool": 20, "TypeInt": 21, "TypeFloat": 22,
    "TypeVector": 23, "TypeArray": 28, "TypeRuntimeArray": 29, "TypeStruct": 30, "TypePointer": 32,
    "TypeFunction": 33, "ConstantTrue": 41, "ConstantFalse": 42, "Constant": 43, "ConstantComposite": 44,
    "ConstantNull": 46, "Function": 54, "FunctionEnd": 56, "Variable": 59, "Load": 61, "Store": 62,
    "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "CompositeConstruct": 80,
    "CompositeExtract": 81, "ConvertFToU": 109, "ConvertFToS": 110, "ConvertSToF": 111, "ConvertUToF": 112,
    "UConvert": 113, "SConvert": 114, "FConvert": 115, "Bitcast": 124, "SNegate": 126, "FNegate": 127,
    "IAdd": 128, "FAdd": 129, "ISub": 130, "FSub": 131, "IMul": 132, "FMul": 133, "UDiv": 134, "SDiv": 135,
    "SMulExtended": 152,
    "FDiv": 136, "All": 155, "IsNan": 156, "LogicalEqual": 164, "LogicalNotEqual": 165, "LogicalOr": 166,
    "LogicalAnd": 167, "LogicalNot": 168, "Select": 169, "IEqual": 170, "INotEqual": 171, "ULessThan": 176,
    "SLessThan": 177, "ULessThanEqual": 178, "SLessThanEqual": 179, "FOrdEqual": 180, "FUnordNotEqual": 183,
    "FOrdLessThan": 184, "FOrdLessThanEqual": 188, "ShiftRightLogical": 194, "ShiftRightArithmetic": 195,
    "ShiftLeftLogical": 196, "BitwiseOr": 197, "BitwiseXor": 198, "BitwiseAnd": 199, "ControlBarrier": 224,
    "Phi": 245, "LoopMerge": 246, "SelectionMerge": 247, "Label": 248, "Branch": 249,
    "BranchConditional": 250, "Return": 253, "SDot": 4450, "TypeCooperativeMatrixKHR": 4456,
    "CooperativeMatrixLoadKHR": 4457, "CooperativeMatrixStoreKHR": 4458, "CooperativeMatrixMulAddKHR": 4459,
}  # fmt: skip
# The extended instructions of GLSL.std.450.
EXTENDED = {
    "RoundEven": 2, "FAbs": 4, "SAbs": 5, "Floor": 8, "Ceil": 9, "Sqrt": 31, "UMin": 38, "SMin": 39,
    "UMax": 41, "SMax": 42, "Fma": 50,
}  # fmt: skip


class Capability(IntEnum):
    SHADER = 1
    FLOAT16 = 9
    FLOAT64 = 10
    INT64 = 11
    INT8 = 39
    SUBGROUPS = 61
    STORAGE_16_BIT = 4433
    STORAGE_8_BIT = 4448
    PRESERVE_NAN = 4466
    VULKAN_MEMORY_MODEL = 5345
    DOT_PRODUCT_OF_PACKED = 6018
    DOT_PRODUCT = 6019
    COOPERATIVE_MATRIX = 6022


class Storage(IntEnum):
    INPUT = 1
    WORKGROUP = 4
    FUNCTION = 7
    PUSH_CONSTANT = 9
    BUFFER = 12


class Decoration(IntEnum):
    BLOCK = 2
    ARRAY_STRIDE = 6
    BUILT_IN = 11
    NON_WRITABLE = 24
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35
    NO_CONTRACTION = 42


class BuiltIn(IntEnum):
    WORKGROUP_ID = 26
    LOCAL_INDEX = 29
    SUBGROUP_ID = 40


class ExecutionScope(IntEnum):
    WORKGROUP = 2
    SUBGROUP = 3


class Type(NamedTuple):
    """A scalar or a vector. `kind` is NumPy's letter."""

    kind: str
    bits: int
    lanes: int = 1

    def times(self, lanes: int) -> "Type":
        return Type(self.kind, self.bits, lanes)

    @property
    def nbytes(self) -> int:
        return self.bits // 8 * self.lanes


BOOLEAN, U32, I32, F16, F32 = Type("b", 1), Type("u", 32), Type("i", 32), Type("f", 16), Type("f", 32)

_MAGIC, _VERSION = 0x07230203, 0x00010500
_LOGICAL_ADDRESSING, _GLSL_MEMORY, _VULKAN_MEMORY = 0, 1, 3
_COMPUTE, _LOCAL_SIZE, _PRESERVE_NAN = 5, 17, 4461
_EXTENSIONS = {
    Capability.DOT_PRODUCT: "SPV_KHR_integer_dot_product",
    Capability.COOPERATIVE_MATRIX: "SPV_KHR_cooperative_matrix",
}
_NEEDED_FOR = {
    Type("i", 8): Capability.STORAGE_8_BIT,
    Type("u", 8): Capability.STORAGE_8_BIT,
    Type("i", 16): Capability.STORAGE_16_BIT,
    Type("u", 16): Capability.STORAGE_16_BIT,
    F16: Capability.STORAGE_16_BIT,
    Type("i", 64): Capability.INT64,
    Type("u", 64): Capability.INT64,
    Type("f", 64): Capability.FLOAT64,
}


def instruction(name: str, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | OPCODES[name], *operands]


def _text(text: str) -> tuple[int, ...]:
    count = len(text) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))


class Module:
    """Types, constants and variables, each declared once, and the words of the one function."""

    def __init__(self) -> None:
        self.capabilities = {Capability.SHADER}
        self.body: list[int] = []
        self._last_id = 0
        self._declared: dict[tuple[object, ...], int] = {}
        self._decorations: list[int] = []
        self._globals: list[int] = []
        self._locals: list[int] = []
        self._interface: list[int] = []
        self.extended, self.entry_label = self.new_id(), self.new_id()

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def declare(self, name: str, *operands: int, of: int | None = None) -> int:
        """A type, or a constant `of` a type."""
        key = (name, of, operands)
        if key not in self._declared:
            self._declared[key] = result = self.new_id()
            self._globals += instruction(name, *([of] if of else []), result, *operands)
        return self._declared[key]

    def decorate(self, target: int, decoration: Decoration, *operands: int) -> None:
        self._decorations += instruction("Decorate", target, decoration, *operands)

    def type(self, type: Type) -> int:
        if type.lanes > 1:
            return self.declare("TypeVector", self.type(type.times(1)), type.lanes)
        if type in _NEEDED_FOR:
            self.capabilities.add(_NEEDED_FOR[type])
        if type.kind == "b":
            return self.declare("TypeBool")
        if type.kind == "f":
            return self.declare("TypeFloat", type.bits)
        return self.declare("TypeInt", type.bits, type.kind == "i")

    def constant_id(self, type: Type, value: float) -> int:
        """Integers wrap."""
        if type.lanes > 1:
            lanes = [self.constant_id(type.times(1), value)] * type.lanes
            return self.declare("ConstantComposite", *lanes, of=self.type(type))
        if type.kind == "b":
            return self.declare("ConstantTrue" if value else "ConstantFalse", of=self.type(type))
        if type.kind == "f":
            bits = int.from_bytes(np.array(value, f"<f{type.nbytes}").tobytes(), "little")
        else:
            bits = int(value)
        words = [bits >> shift & 0xFFFFFFFF for shift in range(0, type.bits, 32)]
        return self.declare("Constant", *words, of=self.type(type))

    def block(self, element: Type, length: int | None = None) -> int:
        """The type of a buffer, or of the push constants: one array, laid out densely."""
        key = ("block", element, length)
        if key not in self._declared:
            item, array, block = self.type(element), self.new_id(), self.new_id()
            if length is None:
                self._globals += instruction("TypeRuntimeArray", array, item)
            else:
                count = self.constant_id(U32, length)
                self._globals += instruction("TypeArray", array, item, count)
            self._globals += instruction("TypeStruct", block, array)
            self.decorate(array, Decoration.ARRAY_STRIDE, element.nbytes)
            self.decorate(block, Decoration.BLOCK)
            self._decorations += instruction("MemberDecorate", block, 0, Decoration.OFFSET, 0)
            self._declared[key] = block
        return self._declared[key]

    def variable(self, storage: Storage, type: int) -> int:
        pointer, result = self.declare("TypePointer", storage, type), self.new_id()
        if storage is Storage.FUNCTION:
            self._locals += instruction("Variable", pointer, result, storage)
        else:
            self._globals += instruction("Variable", pointer, result, storage)
            self._interface.append(result)
        return result

    def binary(self, threads: int) -> bytes:
        void, main = self.declare("TypeVoid"), self.new_id()
        signature, capabilities = self.declare("TypeFunction", void), sorted(self.capabilities)
        memory = _VULKAN_MEMORY if Capability.VULKAN_MEMORY_MODEL in capabilities else _GLSL_MEMORY
        modes = [
            (_LOCAL_SIZE, threads, 1, 1),
            *[(_PRESERVE_NAN, 32)] * (Capability.PRESERVE_NAN in capabilities),
        ]
        parts: list[Sequence[int]] = [
            (_MAGIC, _VERSION, 0, self._last_id + 1, 0),
            *(instruction("Capability", each) for each in capabilities),
            *(instruction("Extension", *_text(_EXTENSIONS[c])) for c in capabilities if c in _EXTENSIONS),
            instruction("ExtInstImport", self.extended, *_text("GLSL.std.450")),
            instruction("MemoryModel", _LOGICAL_ADDRESSING, memory),
            instruction("EntryPoint", _COMPUTE, main, *_text("main"), *self._interface),
            *(instruction("ExecutionMode", main, *mode) for mode in modes),
            self._decorations,
            self._globals,
            instruction("Function", void, main, 0, signature),
            instruction("Label", self.entry_label),
            self._locals,
            self.body,
            instruction("Return"),
            instruction("FunctionEnd"),
        ]
        return b"".join(struct.pack(f"<{len(part)}I", *part) for part in parts)
