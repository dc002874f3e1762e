"""Compute pipelines, and the commands that dispatch them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import vulkan as vk

from nnapy.drivers.vulkan.api import Handle, Owner, check
from nnapy.drivers.vulkan.device import Commands, Device
from nnapy.drivers.vulkan.image import Code

_STORAGE, _STAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_PUSH_CONSTANT_BYTES = 128
# A flag of VkPipelineShaderStageCreateInfo that the binding lacks.
_REQUIRE_FULL_SUBGROUPS = 0x2
# A VkBuffer, an offset and a length.
Range = tuple[Handle, int, int]


class Pipelines(Owner):
    """`cached` is what `cache_data` gave for the same codes and device, or is empty."""

    def __init__(self, device: Device, codes: Sequence[Code], cached: bytes = b"") -> None:
        super().__init__(device.handle)
        self._codes = codes
        self._layouts = {count: self._layout(count) for count in {code.bindings for code in codes}}
        data = vk.ffi.from_buffer(cached)
        self._cache = self.make(
            "PipelineCache", vk.VkPipelineCacheCreateInfo(initialDataSize=len(cached), pInitialData=data)
        )
        # The device's compiler takes most of a cold start, and releases the GIL.
        with ThreadPoolExecutor() as pool:
            self._handles = list((map if cached else pool.map)(self._pipeline, codes))

    def cache_data(self) -> bytes:
        size = vk.ffi.new("size_t*")
        check(vk.lib.vkGetPipelineCacheData(self._device, self._cache, size, vk.ffi.NULL))
        data = vk.ffi.new("char[]", size[0])
        check(vk.lib.vkGetPipelineCacheData(self._device, self._cache, size, data))
        return bytes(vk.ffi.buffer(data, size[0]))

    def descriptor_sets(
        self, commands: Commands, uses: Sequence[tuple[int, Sequence[Range]]]
    ) -> list[Handle]:
        """For each code and the ranges to bind to it, a set that lasts as long as `commands`."""
        if not uses:
            return []
        size = vk.VkDescriptorPoolSize(type=_STORAGE, descriptorCount=sum(len(ranges) for _, ranges in uses))
        pool = commands.make(
            "DescriptorPool", vk.VkDescriptorPoolCreateInfo(maxSets=len(uses), pPoolSizes=[size])
        )
        layouts = [self._layouts[self._codes[code].bindings][0] for code, _ in uses]
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        sets = list(vk.vkAllocateDescriptorSets(self._device, info))
        # One write runs on from each binding to the next.
        writes = [
            vk.VkWriteDescriptorSet(dstSet=handle, descriptorType=_STORAGE, pBufferInfo=list(ranges))
            for handle, (_, ranges) in zip(sets, uses, strict=True)
        ]
        vk.vkUpdateDescriptorSets(self._device, len(writes), writes, 0, None)
        return sets

    def dispatch(
        self,
        commands: Commands,
        code: int,
        descriptors: Handle,
        grid: tuple[int, int],
        starts: Sequence[int] = (),
    ) -> None:
        handle, layout = commands.handle, self._layouts[self._codes[code].bindings][1]
        vk.lib.vkCmdBindPipeline(handle, _BIND_POINT, self._handles[code])
        vk.lib.vkCmdBindDescriptorSets(handle, _BIND_POINT, layout, 0, 1, [descriptors], 0, vk.ffi.NULL)
        if starts:
            words = vk.ffi.new(f"uint32_t[{_PUSH_CONSTANT_BYTES // 4}]", starts)
            vk.lib.vkCmdPushConstants(handle, layout, _STAGE, 0, _PUSH_CONSTANT_BYTES, words)
        vk.lib.vkCmdDispatch(handle, *grid, 1)

    def _layout(self, count: int) -> tuple[Handle, Handle]:
        """Of the descriptor set, and of the pipeline."""
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=n, descriptorType=_STORAGE, descriptorCount=1, stageFlags=_STAGE
            )
            for n in range(count)
        ]
        of_set = self.make("DescriptorSetLayout", vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings))
        pushed = vk.VkPushConstantRange(stageFlags=_STAGE, size=_PUSH_CONSTANT_BYTES)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[of_set], pPushConstantRanges=[pushed])
        return of_set, self.make("PipelineLayout", info)

    def _pipeline(self, code: Code) -> Handle:
        briefly = Owner(self._device)
        module = briefly.make(
            "ShaderModule", vk.VkShaderModuleCreateInfo(codeSize=len(code.spirv), pCode=code.spirv)
        )
        flags = _REQUIRE_FULL_SUBGROUPS * code.needs_full_subgroups
        stage = vk.VkPipelineShaderStageCreateInfo(flags=flags, stage=_STAGE, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layouts[code.bindings][1])
        (pipeline,) = vk.vkCreateComputePipelines(self._device, self._cache, 1, [info], None)
        return self.adopt(pipeline, vk.vkDestroyPipeline)
