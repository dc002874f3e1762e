"""What a physical device offers."""

import vulkan as vk

from nnapy.drivers.vulkan.api import (
    VULKAN_1_2,
    VULKAN_1_3,
    Handle,
    check_not_forked,
    instance,
    offered_extensions,
    properties,
)
from nnapy.drivers.vulkan.target import THREADS_PER_CORE, Matrices, Target

HOST_MEMORY, FENCE_DESCRIPTORS = "VK_EXT_external_memory_host", "VK_KHR_external_fence_fd"
COOPERATIVE_MATRIX = "VK_KHR_cooperative_matrix"
# Each structure of features, what offers it, and the features that are enabled if present.
_FEATURES = (
    (vk.VkPhysicalDeviceVulkan11Features, VULKAN_1_2, ("storageBuffer16BitAccess",)),
    (
        vk.VkPhysicalDeviceVulkan12Features,
        VULKAN_1_2,
        ("storageBuffer8BitAccess", "shaderFloat16", "shaderInt8", "vulkanMemoryModel"),
    ),
    (vk.VkPhysicalDeviceVulkan13Features, VULKAN_1_3, ("shaderIntegerDotProduct", "computeFullSubgroups")),
    (vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR, COOPERATIVE_MATRIX, ("cooperativeMatrix",)),
)
_CORE_FEATURES = ("shaderInt64", "shaderFloat64")
_REQUIRED = {"storageBuffer16BitAccess", "storageBuffer8BitAccess"}
_FOR_MATRICES = {
    "cooperativeMatrix",
    "vulkanMemoryModel",
    "computeFullSubgroups",
    "shaderInt8",
    "shaderFloat16",
}
# By the types of the two factors, of the sums before and of the sums after.
_MATRIX_ARITHMETIC = {
    (*[vk.VK_COMPONENT_TYPE_FLOAT16_KHR] * 2, *[vk.VK_COMPONENT_TYPE_FLOAT32_KHR] * 2): "float16",
    (*[vk.VK_COMPONENT_TYPE_SINT8_KHR] * 2, *[vk.VK_COMPONENT_TYPE_SINT32_KHR] * 2): "int8",
}
_CORE_COUNTS = {
    "VK_NV_shader_sm_builtins": (vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV, "shaderSMCount"),
    "VK_AMD_shader_core_properties2": (vk.VkPhysicalDeviceShaderCoreProperties2AMD, "activeComputeUnitCount"),
}
# Guesses, for a device that does not say.
_CORES_IF_DISCRETE, _CORES_IF_INTEGRATED = 32, 16
# Mesa's software rasteriser silently leaves a shader's loops after this many rounds.
_SOFTWARE_LOOP_ROUNDS = 65535


class Physical:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self._properties = vk.vkGetPhysicalDeviceProperties(handle)
        self.name, self.limits = self._properties.deviceName, self._properties.limits
        self.version = self._properties.apiVersion
        self.identity = (self.name, self._properties.driverVersion, bytes(self._properties.pipelineCacheUUID))
        self.is_discrete = self._properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        self.is_software = self._properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self._offered = offered = offered_extensions(handle)
        self.extensions = offered & {HOST_MEMORY, FENCE_DESCRIPTORS}
        self._structures = [
            (make, names)
            for make, source, names in _FEATURES
            if (source in offered if isinstance(source, str) else self.version >= source)
        ]
        core = vk.vkGetPhysicalDeviceFeatures(handle)
        self.features = {name for name in _CORE_FEATURES if getattr(core, name)}
        for make, names in self._structures:
            found = make()
            vk.vkGetPhysicalDeviceFeatures2(handle, vk.VkPhysicalDeviceFeatures2(pNext=found))
            self.features.update(name for name in names if getattr(found, name))
        if self.features >= _FOR_MATRICES:
            self.extensions.add(COOPERATIVE_MATRIX)
        else:
            self.features.discard("cooperativeMatrix")

    def shortcoming(self) -> str | None:
        """Why the driver cannot use it."""
        if self.version < VULKAN_1_2:
            return f"{self.name} lacks Vulkan 1.2"
        missing = sorted(_REQUIRED - self.features)
        return f"{self.name} lacks {' and '.join(missing)}" if missing else None

    def feature_chain(self) -> Handle:
        """What enables `features`, as the pNext of a device's description."""
        chain = None
        for make, names in self._structures:
            if enabled := self.features.intersection(names):
                chain = make(pNext=chain, **dict.fromkeys(enabled, True))
        core = vk.VkPhysicalDeviceFeatures(**{name: name in self.features for name in _CORE_FEATURES})
        return vk.VkPhysicalDeviceFeatures2(pNext=chain, features=core)

    def target(self) -> Target:
        limits = self.limits
        controls = properties(self.handle, vk.VkPhysicalDeviceFloatControlsProperties())
        threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 256)
        target = Target(
            workgroup=1 << (threads.bit_length() - 1),
            shared_bytes=limits.maxComputeSharedMemorySize,
            groups_per_axis=limits.maxComputeWorkGroupCount[0],
            bindings=limits.maxPerStageDescriptorStorageBuffers,
            buffer_bytes=min(limits.maxStorageBufferRange, 2**31 - 1),
            alignment=max(limits.minStorageBufferOffsetAlignment, 64),
            int64="shaderInt64" in self.features,
            float64="shaderFloat64" in self.features,
            preserves_nan=bool(controls.shaderSignedZeroInfNanPreserveFloat32),
            float16="shaderFloat16" in self.features,
            dot_product=self._has_fast_dot_product(),
            matrices=self._matrices(),
            subgroup=properties(self.handle, vk.VkPhysicalDeviceSubgroupProperties()).subgroupSize,
        )
        if self.is_software:
            return target._replace(busy_threads=THREADS_PER_CORE, loop_rounds=_SOFTWARE_LOOP_ROUNDS)
        target = target._replace(busy_threads=self._cores() * THREADS_PER_CORE)
        return target._replace(accumulators=64) if self.is_discrete else target

    def _cores(self) -> int:
        for extension, (make, field) in _CORE_COUNTS.items():
            if extension in self._offered:
                return int(getattr(properties(self.handle, make()), field))
        return _CORES_IF_DISCRETE if self.is_discrete else _CORES_IF_INTEGRATED

    def _has_fast_dot_product(self) -> bool:
        if "shaderIntegerDotProduct" not in self.features:
            return False
        speeds = properties(self.handle, vk.VkPhysicalDeviceShaderIntegerDotProductProperties())
        return bool(speeds.integerDotProduct4x8BitPackedSignedAccelerated)

    def _matrices(self) -> tuple[Matrices, ...]:
        """The largest shape for each arithmetic."""
        if COOPERATIVE_MATRIX not in self.extensions:
            return ()
        # The binding's wrapper leaves out each structure's type, which drivers may insist on.
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance()[0], name.encode()))
        count = vk.ffi.new("uint32_t*")
        query(self.handle, count, vk.ffi.NULL)
        blanks = [vk.VkCooperativeMatrixPropertiesKHR()] * count[0]
        query(self.handle, count, shapes := vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", blanks))
        usable = [
            Matrices(arithmetic, each.MSize, each.NSize, each.KSize)
            for each in shapes
            if (arithmetic := _MATRIX_ARITHMETIC.get((each.AType, each.BType, each.CType, each.ResultType)))
            and each.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not each.saturatingAccumulation
            # Rows must start on 16 bytes.
            and each.KSize % (8 if arithmetic == "float16" else 16) == each.NSize % 4 == 0
        ]
        return tuple({each.arithmetic: each for each in sorted(usable)}.values())


def physical_devices() -> list[Physical]:
    """Discrete GPUs first, and software last."""
    check_not_forked()
    found = map(Physical, vk.vkEnumeratePhysicalDevices(instance()[0]))
    return sorted(found, key=lambda each: (each.is_software, not each.is_discrete))
