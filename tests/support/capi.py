"""A client of the built library that knows it only by its headers, as a C program does."""

import re
from pathlib import Path

import cffi

from nnapy import Error, ResultCode

HEADERS = [
    "hardware_buffer",
    "sharedmem",
    "NeuralNetworksTypes",
    "NeuralNetworks",
    "NeuralNetworksExtensions",
    "NeuralNetworksOEM",
]
NOT_DECLARATIONS = re.compile(r"^#ifdef __cplusplus\n.*\n#endif$|^#.*$", re.MULTILINE)


class Client:
    def __init__(self, prefix):
        self.ffi = cffi.FFI()
        for name in HEADERS:
            self.ffi.cdef(NOT_DECLARATIONS.sub("", Path(prefix, f"include/android/{name}.h").read_text()))
        self.lib = self.ffi.dlopen(f"{prefix}/lib/libneuralnetworks.so")
        self.null = self.ffi.NULL

    def function(self, name):
        return getattr(self.lib, f"ANeuralNetworks{name}")

    def call(self, name, *arguments):
        if code := self.function(name)(*arguments):
            raise Error.of(ResultCode(code), name)

    def get(self, name, *arguments):
        """What the function stores through its last parameter."""
        place = self.ffi.new(self.ffi.typeof(self.function(name)).args[-1])
        self.call(name, *arguments, place)
        return place[0]

    def buffer(self, data):
        """The pointer and the length."""
        return (self.null, 0) if data is None else (self.ffi.from_buffer(data), memoryview(data).nbytes)

    def devices(self):
        listed = [self.get("_getDevice", index) for index in range(self.get("_getDeviceCount"))]
        return {self.ffi.string(self.get("Device_getName", each)).decode(): each for each in listed}

    def compile(self, model, device):
        compilation = self.get("Compilation_createForDevices", model.handle, [self.devices()[device]], 1)
        self.call("Compilation_finish", compilation)
        return compilation

    def execution(self, compilation, inputs, outputs, reusable=False):
        execution = self.get("Execution_create", compilation)
        self.call("Execution_setReusable", execution, reusable)
        for name, buffers in (("Execution_setInput", inputs), ("Execution_setOutput", outputs)):
            for index, data in enumerate(buffers):
                self.call(name, execution, index, self.null, *self.buffer(data))
        return execution

    def output_shape(self, execution, index):
        dimensions = self.ffi.new("uint32_t[]", self.get("Execution_getOutputOperandRank", execution, index))
        if len(dimensions):
            self.call("Execution_getOutputOperandDimensions", execution, index, dimensions)
        return tuple(dimensions)


class CModel:
    """The index-based calls of `nnapy.Model`, through the C functions."""

    def __init__(self, client):
        self._client, self.handle = client, client.get("Model_create")
        self._count, self._borrowed = 0, []

    def _call(self, name, *arguments):
        self._client.call(f"Model_{name}", self.handle, *arguments)

    def add_operand(self, type, dimensions=(), scale=0.0, zero_point=0):
        array = self._client.ffi.new("uint32_t[]", dimensions) if dimensions else self._client.null
        self._call("addOperand", [[type, len(dimensions), array, scale, zero_point]])
        self._count += 1
        return self._count - 1

    def set_operand_value(self, index, value):
        self._borrowed.append(value)
        self._call("setOperandValue", index, *self._client.buffer(value))

    def set_operand_value_from_memory(self, index, memory, offset, length):
        self._call("setOperandValueFromMemory", index, memory, offset, length)

    def set_operand_value_from_model(self, index, model):
        self._call("setOperandValueFromModel", index, model.handle)

    def set_operand_symm_per_channel_quant_params(self, index, channel_dim, scales):
        array = self._client.ffi.new("float[]", scales)
        self._call("setOperandSymmPerChannelQuantParams", index, [[channel_dim, len(scales), array]])

    def add_operation(self, type, inputs, outputs):
        self._call("addOperation", type, len(inputs), inputs, len(outputs), outputs)

    def identify_inputs_and_outputs(self, inputs, outputs):
        self._call("identifyInputsAndOutputs", len(inputs), inputs, len(outputs), outputs)

    def relax_computation_float32_to_float16(self, allow):
        self._call("relaxComputationFloat32toFloat16", allow)

    def finish(self):
        self._call("finish")
        return self
