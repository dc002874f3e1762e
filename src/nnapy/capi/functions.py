"""The table of NNAPI's functions. The headers, C entry points and Python callbacks all come from it."""

from operator import attrgetter

from nnapy.capi import adapters
from nnapy.capi import parameters as c
from nnapy.capi.handles import (
    BURSTS,
    COMPILATIONS,
    DESCRIPTIONS,
    DEVICES,
    EVENTS,
    EXECUTIONS,
    HARDWARE_BUFFERS,
    MEMORIES,
    MODELS,
)
from nnapy.capi.parameters import CField, Export, Parameter, Returns
from nnapy.graph.limits import DEFAULT_LOOP_TIMEOUT_NS, MAXIMUM_LOOP_TIMEOUT_NS
from nnapy.runtime import Burst, Compilation, Event, Execution, Memory, MemoryDescription, Model, devices

DEVICE = c.handle(DEVICES, "device", const=True)
DEVICE_LIST = c.handle_array(DEVICES, "devices", "numDevices", may_be_null=False)
MODEL, CONST_MODEL = (c.handle(MODELS, "model", const) for const in (False, True))
COMPILATION, CONST_COMPILATION = (c.handle(COMPILATIONS, "compilation", const) for const in (False, True))
EXECUTION, CONST_EXECUTION = (c.handle(EXECUTIONS, "execution", const) for const in (False, True))
DESCRIPTION, CONST_DESCRIPTION = (c.handle(DESCRIPTIONS, "desc", const) for const in (False, True))
INDEX, POSITION = c.value("int32_t", "index"), c.value("uint32_t", "index")
OFFSET = c.value("size_t", "offset")
REGION = [c.handle(MEMORIES, "memory", const=True), OFFSET, c.value("size_t", "length")]
OPERANDS = [c.indexes("inputCount", "inputs"), c.indexes("outputCount", "outputs")]
ARGUMENT = [EXECUTION, INDEX, c.value("const ANeuralNetworksOperandType*", "type", adapters.override)]
ROLE = [DESCRIPTION, CONST_COMPILATION, POSITION, c.value("float", "frequency")]
TIMEOUT = c.value("uint64_t", "nanoseconds", lambda nanoseconds: nanoseconds / 1e9)
EXTENSION_CODE = [c.text("extensionName"), c.value("uint16_t", "codeWithinExtension")]
DATA = c.buffer("const void*", "data")
NEW_COMPILATION = c.creates(COMPILATIONS, "compilation")
NEW_MEMORY, NEW_EVENT = c.creates(MEMORIES, "memory"), c.creates(EVENTS, "event")


def _constant(name: str, summary: str, ctype: str, number: int) -> Export:
    returns = Returns(ctype, "status ? 0 : result", is_result=True)
    return Export(name, summary, lambda: number, [], c.stores(ctype), returns)


# Each row: the C name, a line for the header, the call, its parameters, and where its result goes.
# fmt: off
_RUNTIME = [
    _constant("ANeuralNetworks_getRuntimeFeatureLevel",
              "The library's FeatureLevelCode, or 0 if it cannot run.",
              "int64_t", adapters.FEATURE_LEVEL),
    _constant("ANeuralNetworks_getDefaultLoopTimeout", "The nanoseconds that a WHILE may take by default.",
              "uint64_t", DEFAULT_LOOP_TIMEOUT_NS),
    _constant("ANeuralNetworks_getMaximumLoopTimeout", "The most nanoseconds that a WHILE can be given.",
              "uint64_t", MAXIMUM_LOOP_TIMEOUT_NS),
    Export("ANeuralNetworks_getDeviceCount", "Counts the devices of this machine.",
             lambda: len(devices()), [], c.stores("uint32_t", "numDevices")),
    Export("ANeuralNetworks_getDevice", "Gives a device, which lasts as long as the process.",
             adapters.device_handle, [POSITION], c.creates(DEVICES, "device")._replace(convert=int)),
    Export("ANeuralNetworksDevice_getName", "Gives its name. The string stays the library's.",
             attrgetter("name"), [DEVICE], c.stores_text("name")),
    Export("ANeuralNetworksDevice_getVersion",
             "Gives its driver's version. The string stays the library's.",
             attrgetter("version"), [DEVICE], c.stores_text("version")),
    Export("ANeuralNetworksDevice_getType", "Gives its DeviceTypeCode.",
             attrgetter("type"), [DEVICE], c.stores("int32_t", "type")),
    Export("ANeuralNetworksDevice_getFeatureLevel", "Gives its FeatureLevelCode.",
             attrgetter("feature_level"), [DEVICE], c.stores("int64_t", "featureLevel")),
    Export("ANeuralNetworksDevice_wait", "Returns once the device is ready for use.",
             lambda device: device.wait(), [DEVICE]),
]

_MEMORY = [
    Export("ANeuralNetworksMemory_createFromFd", "Maps part of a file. The descriptor stays the caller's.",
             lambda size, protect, fd, offset: Memory.from_fd(fd, size, offset, protect),
             [c.value("size_t", "size"), c.value("int", "protect"), c.value("int", "fd"), OFFSET],
             NEW_MEMORY),
    Export("ANeuralNetworksMemory_createFromAHardwareBuffer", "Shares the bytes of a hardware buffer.",
             Memory.from_hardware_buffer, [c.handle(HARDWARE_BUFFERS, "buffer", const=True)], NEW_MEMORY),
    Export("ANeuralNetworksMemory_createFromDesc", "Allocates opaque memory for the described roles.",
             Memory.from_description, [CONST_DESCRIPTION], NEW_MEMORY),
    Export("ANeuralNetworksMemory_copy", "Copies all of one memory to another of the same size.",
             Memory.copy_to, [c.handle(MEMORIES, "src", const=True), c.handle(MEMORIES, "dst", const=True)]),
    c.freeing(MEMORIES, "memory", "Frees it, once no model or execution uses it."),
    Export("ANeuralNetworksMemoryDesc_create", "Starts the description of an opaque memory.",
             MemoryDescription, [], c.creates(DESCRIPTIONS, "desc")),
    Export("ANeuralNetworksMemoryDesc_addInputRole", "Lets the memory be this input of this compilation.",
             MemoryDescription.add_input_role, ROLE),
    Export("ANeuralNetworksMemoryDesc_addOutputRole", "Lets the memory be this output of this compilation.",
             MemoryDescription.add_output_role, ROLE),
    Export("ANeuralNetworksMemoryDesc_setDimensions", "Adds to what is known of the shape. 0 is unknown.",
             MemoryDescription.set_shape,
             [DESCRIPTION, Parameter([CField("uint32_t", "rank"), CField("const uint32_t*", "dimensions")],
                                     adapters.partial_shape)]),
    Export("ANeuralNetworksMemoryDesc_finish", "Ends the description, which needs at least one role.",
             MemoryDescription.finish, [DESCRIPTION]),
    c.freeing(DESCRIPTIONS, "desc", "Frees it. Memories made from it stay valid."),
]

_MODEL = [
    Export("ANeuralNetworksModel_create", "Starts an empty model.", Model, [], c.creates(MODELS, "model")),
    Export("ANeuralNetworksModel_addOperand", "Adds an operand. They are numbered from 0, as added.",
             lambda model, declaration: model.add_operand(*declaration),
             [MODEL, c.pointer("const ANeuralNetworksOperandType*", "type", adapters.operand_type)]),
    Export("ANeuralNetworksModel_setOperandValue",
             "Makes an operand constant, or omits it if null. Over 128 bytes are read only at finish.",
             Model.set_operand_value, [MODEL, INDEX, c.buffer("const void*", "buffer")]),
    Export("ANeuralNetworksModel_setOperandValueFromMemory",
             "Makes an operand a constant that stays in a memory, which must not change.",
             Model.set_operand_value_from_memory, [MODEL, INDEX, *REGION]),
    Export("ANeuralNetworksModel_setOperandValueFromModel",
             "Makes a MODEL operand refer to a finished model.",
             Model.set_operand_value_from_model, [MODEL, INDEX, c.handle(MODELS, "value", const=True)]),
    Export("ANeuralNetworksModel_setOperandSymmPerChannelQuantParams",
             "Gives an operand its channels' scales.",
             adapters.set_channel_scales,
             [MODEL, INDEX, c.pointer("const ANeuralNetworksSymmPerChannelQuantParams*", "channelQuant")]),
    Export("ANeuralNetworksModel_addOperation", "Adds an operation, whose type is an OperationCode.",
             Model.add_operation, [MODEL, c.value("ANeuralNetworksOperationType", "type"), *OPERANDS]),
    Export("ANeuralNetworksModel_identifyInputsAndOutputs", "Lists the operands that executions bind.",
             Model.identify_inputs_and_outputs, [MODEL, *OPERANDS]),
    Export("ANeuralNetworksModel_relaxComputationFloat32toFloat16", "Allows float16's range and precision.",
             Model.relax_computation_float32_to_float16, [MODEL, c.value("bool", "allow")]),
    Export("ANeuralNetworksModel_finish", "Checks the model, after which it cannot change.",
             Model.finish, [MODEL]),
    Export("ANeuralNetworksModel_getSupportedOperationsForDevices",
             "Tells for each operation, in the order added, whether one of the devices runs it.",
             adapters.supported_operations, [CONST_MODEL, DEVICE_LIST, c.pointer("bool*", "supportedOps")]),
    c.freeing(MODELS, "model", "Frees it, once no compilation or other model uses it."),
]

_COMPILATION = [
    Export("ANeuralNetworksCompilation_create", "Starts a compilation for the best devices, with fallback.",
             adapters.new_compilation, [MODEL], NEW_COMPILATION),
    Export("ANeuralNetworksCompilation_createForDevices", "Starts a compilation for these devices alone.",
             adapters.new_compilation, [MODEL, DEVICE_LIST], NEW_COMPILATION),
    Export("ANeuralNetworksCompilation_setPreference", "Sets a PreferenceCode.",
             Compilation.set_preference, [COMPILATION, c.value("int32_t", "preference")]),
    Export("ANeuralNetworksCompilation_setPriority", "Sets a PriorityCode.",
             Compilation.set_priority, [COMPILATION, c.value("int", "priority")]),
    Export("ANeuralNetworksCompilation_setTimeout", "Limits the time to compile for one named device.",
             Compilation.set_timeout, [COMPILATION, TIMEOUT]),
    Export("ANeuralNetworksCompilation_setCaching",
             "Sets the cache's folder, and 32 bytes that name the model.",
             Compilation.set_caching,
             [COMPILATION, c.text("cacheDir"), c.pointer("const uint8_t*", "token", adapters.cache_token)]),
    Export("ANeuralNetworksCompilation_finish", "Compiles.", Compilation.finish, [COMPILATION]),
    Export("ANeuralNetworksCompilation_getPreferredMemoryAlignmentForInput",
             "Gives an input's best alignment.",
             Compilation.input_alignment, [CONST_COMPILATION, POSITION], c.stores("uint32_t", "alignment")),
    Export("ANeuralNetworksCompilation_getPreferredMemoryAlignmentForOutput",
             "Gives an output's best alignment.",
             Compilation.output_alignment, [CONST_COMPILATION, POSITION], c.stores("uint32_t", "alignment")),
    Export("ANeuralNetworksCompilation_getPreferredMemoryPaddingForInput", "Gives an input's best padding.",
             Compilation.input_padding, [CONST_COMPILATION, POSITION], c.stores("uint32_t", "padding")),
    Export("ANeuralNetworksCompilation_getPreferredMemoryPaddingForOutput",
             "Gives an output's best padding.",
             Compilation.output_padding, [CONST_COMPILATION, POSITION], c.stores("uint32_t", "padding")),
    c.freeing(COMPILATIONS, "compilation", "Frees it, once no execution or burst uses it."),
    Export("ANeuralNetworksBurst_create", "Starts a series of executions of one compilation.",
             Burst, [COMPILATION], c.creates(BURSTS, "burst")),
    c.freeing(BURSTS, "burst", "Frees it, and what drivers kept for it."),
]

_EXECUTION = [
    Export("ANeuralNetworksExecution_create", "Starts an execution of a finished compilation.",
             Execution, [COMPILATION], c.creates(EXECUTIONS, "execution")),
    Export("ANeuralNetworksExecution_setInput",
             "Binds an input, or omits it if null. A type gives its shape.",
             adapters.set_input, [*ARGUMENT, c.buffer("const void*", "buffer")]),
    Export("ANeuralNetworksExecution_setInputFromMemory", "Binds an input to part of a memory.",
             adapters.set_input, [*ARGUMENT, *REGION]),
    Export("ANeuralNetworksExecution_setOutput", "Binds an output, or discards it if null.",
             adapters.set_output, [*ARGUMENT, c.buffer("void*", "buffer")]),
    Export("ANeuralNetworksExecution_setOutputFromMemory", "Binds an output to part of a memory.",
             adapters.set_output, [*ARGUMENT, *REGION]),
    Export("ANeuralNetworksExecution_enableInputAndOutputPadding",
             "Allows buffers longer than their tensors.",
             Execution.set_padding, [EXECUTION, c.value("bool", "enable")]),
    Export("ANeuralNetworksExecution_setReusable", "Lets it compute again, on the same buffers.",
             Execution.set_reusable, [EXECUTION, c.value("bool", "reusable")]),
    Export("ANeuralNetworksExecution_setMeasureTiming", "Times the computation on one named device.",
             Execution.set_measure_timing, [EXECUTION, c.value("bool", "measure")]),
    Export("ANeuralNetworksExecution_setTimeout", "Limits the time to compute on one named device.",
             Execution.set_timeout, [EXECUTION, TIMEOUT]),
    Export("ANeuralNetworksExecution_setLoopTimeout", "Limits the time that each WHILE may take.",
             Execution.set_loop_timeout, [EXECUTION, TIMEOUT]),
    Export("ANeuralNetworksExecution_compute", "Computes on this thread.", Execution.compute, [EXECUTION]),
    Export("ANeuralNetworksExecution_burstCompute", "Computes on this thread, as part of a burst.",
             Execution.compute, [EXECUTION, c.handle(BURSTS, "burst")]),
    Export("ANeuralNetworksExecution_startCompute", "Computes on another thread.",
             Execution.start, [EXECUTION], NEW_EVENT),
    Export("ANeuralNetworksExecution_startComputeWithDependencies",
             "Computes once the events have succeeded. The timeout counts from then, and 0 is none.",
             Execution.start_fenced,
             [EXECUTION, c.handle_array(EVENTS, "dependencies", "numDependencies", may_be_null=True),
              TIMEOUT], NEW_EVENT),
    Export("ANeuralNetworksExecution_getOutputOperandRank",
             "Gives an output's rank, even if it did not fit.",
             adapters.output_rank, [EXECUTION, INDEX, c.pointer("uint32_t*", "rank")]),
    Export("ANeuralNetworksExecution_getOutputOperandDimensions", "Gives an output's shape, likewise.",
             adapters.output_dimensions, [EXECUTION, INDEX, c.pointer("uint32_t*", "dimensions")]),
    Export("ANeuralNetworksExecution_getDuration", "Gives the time of a DurationCode, or UINT64_MAX.",
             adapters.duration, [CONST_EXECUTION, c.value("int32_t", "durationCode")],
             c.stores("uint64_t", "nanoseconds")),
    c.freeing(EXECUTIONS, "execution", "Frees it, once its computation has ended."),
    Export("ANeuralNetworksEvent_createFromSyncFenceFd",
             "Makes an event of a sync file or an eventfd. The descriptor stays the caller's.",
             Event.from_fd, [c.value("int", "syncFenceFd")], NEW_EVENT),
    Export("ANeuralNetworksEvent_getSyncFenceFd",
             "Gives a descriptor of its fence, for the caller to close.",
             Event.to_fd, [c.handle(EVENTS, "event", const=True)], c.stores("int", "syncFenceFd", failed=-1)),
    Export("ANeuralNetworksEvent_wait", "Waits for the event, and returns how it ended.",
             Event.wait, [c.handle(EVENTS, "event")], winds_down=True),
    c.freeing(EVENTS, "event", "Waits for the event, and frees it.", lambda event: event.ended_by(None)),
]

EXTENSION_FUNCTIONS = [
    Export("ANeuralNetworksDevice_getExtensionSupport", "Tells whether the device has an extension.",
             adapters.has_extension, [DEVICE, c.text("extensionName")], c.stores("bool", "isSupported")),
    Export("ANeuralNetworksModel_getExtensionOperandType", "Gives the code of an extension's operand type.",
             Model.get_extension_operand_type, [MODEL, *EXTENSION_CODE], c.stores("int32_t", "type")),
    Export("ANeuralNetworksModel_getExtensionOperationType", "Gives the code of an extension's operation.",
             Model.get_extension_operation_type, [MODEL, *EXTENSION_CODE],
             c.stores("ANeuralNetworksOperationType", "type")),
    Export("ANeuralNetworksModel_setOperandExtensionData", "Sets the parameters of an extension's operand.",
             Model.set_operand_extension_data, [MODEL, INDEX, DATA]),
    Export("ANeuralNetworksCompilation_addExtensionAttribute", "Passes a value to the one named device.",
             adapters.add_attribute, [COMPILATION, *EXTENSION_CODE, DATA]),
    Export("ANeuralNetworksExecution_addExtensionAttribute", "Passes a value to the one named device.",
             adapters.add_attribute, [EXECUTION, *EXTENSION_CODE, DATA]),
]
# fmt: on

CORE_FUNCTIONS = [*_RUNTIME, *_MEMORY, *_MODEL, *_COMPILATION, *_EXECUTION]
