"""A shader of your own feeds a model, with no copy between them and no wait before the model is started.

    python examples/gpu_pipeline.py

A compute shader fills a hardware buffer with ones and gives a fence. An execution that depends on that
fence adds 1, into a second buffer. The host waits only when it locks that buffer.
"""

import os

import numpy as np
import vulkan as vk

import nnapy
from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.vulkan import interop
from nnapy.drivers.vulkan.shaders.reduction import each_element
from nnapy.drivers.vulkan.shaders.shader import Shader
from nnapy.drivers.vulkan.shaders.spirv import U32
from nnapy.drivers.vulkan.target import Target

SHAPE = (256, 256)
TOLERANCES = {"float32": 1e-6, "float16": 1e-3, "uint8": 0, "int8": 0}
STORAGE, COMPUTE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT


def fill_shader(dtype, words):
    """SPIR-V and its count of workgroups. Any shader compiler would do; this is the one at hand."""
    shader, ones = Shader(Target()), np.ones(4, dtype).view(np.uint32)[0]
    with each_element(shader, [words]) as (index,):
        shader.store(RawBuffer(np.uint32, words), index, shader.constant(U32, ones))
    return shader.finish(), shader.grid


class Gpu:
    """The program's own Vulkan device. Its work starts at `release`, as if on a camera's frame."""

    def __init__(self):
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 2, 0))
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        self.physical = vk.vkEnumeratePhysicalDevices(instance)[0]
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.physical)
        family = next(n for n, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=vk.VkPhysicalDeviceVulkan12Features(timelineSemaphore=True),
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=interop.device_extensions(self.physical),
        )
        self.device = vk.vkCreateDevice(self.physical, info, None)
        self.queue = vk.vkGetDeviceQueue(self.device, family, 0)
        self.pool = self.create("CommandPool", queueFamilyIndex=family)
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self.gate, self.frames = self.create("Semaphore", pNext=timeline), 0

    def create(self, kind, **fields):
        return getattr(vk, f"vkCreate{kind}")(self.device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)

    def record_fill(self, target, dtype):
        code, grid = fill_shader(dtype, target.size // 4)
        binding = vk.VkDescriptorSetLayoutBinding(
            descriptorType=STORAGE, descriptorCount=1, stageFlags=COMPUTE
        )
        set_layout = self.create("DescriptorSetLayout", pBindings=[binding])
        layout = self.create("PipelineLayout", pSetLayouts=[set_layout])
        module = self.create("ShaderModule", codeSize=len(code), pCode=code)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=COMPUTE, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
        (pipeline,) = vk.vkCreateComputePipelines(self.device, None, 1, [info], None)

        pool = self.create("DescriptorPool", maxSets=1, pPoolSizes=[(STORAGE, 1)])
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
        (bound,) = vk.vkAllocateDescriptorSets(self.device, info)
        whole = vk.VkDescriptorBufferInfo(buffer=target.buffer, range=target.size)
        write = vk.VkWriteDescriptorSet(dstSet=bound, descriptorType=STORAGE, pBufferInfo=[whole])
        vk.vkUpdateDescriptorSets(self.device, 1, [write], 0, None)

        info = vk.VkCommandBufferAllocateInfo(commandPool=self.pool, commandBufferCount=1)
        (commands,) = vk.vkAllocateCommandBuffers(self.device, info)
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        vk.vkCmdBindDescriptorSets(
            commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, [bound], 0, None
        )
        vk.vkCmdDispatch(commands, *grid, 1)
        # The buffer is the host's memory, so that is where the writes must arrive.
        barrier = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT
        )
        stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_HOST_BIT
        vk.vkCmdPipelineBarrier(commands, *stages, 0, 1, [barrier], 0, None, 0, None)
        vk.vkEndCommandBuffer(commands)
        return commands

    def submit(self, commands):
        """Queues the commands for the next frame."""
        fence = interop.ExportedFence(self.physical, self.device)
        self.frames += 1
        info = vk.VkSubmitInfo(
            pNext=vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[self.frames]),
            pWaitSemaphores=[self.gate],
            pWaitDstStageMask=[vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT],
            pCommandBuffers=[commands],
        )
        vk.vkQueueSubmit(self.queue, 1, [info], fence.handle)
        return fence

    def release(self):
        vk.vkSignalSemaphore(self.device, vk.VkSemaphoreSignalInfo(semaphore=self.gate, value=self.frames))


class Pipeline:
    def __init__(self, gpu, device, dtype):
        self.gpu, self.dtype = gpu, np.dtype(dtype)
        model, scale = nnapy.Model(), {} if self.dtype.kind == "f" else {"scale": 1.0}
        x, one = model.input(SHAPE, self.dtype, **scale), model.constant(np.ones(1, self.dtype), **scale)
        model.output(model.add(x, one, **{f"output_{name}": value for name, value in scale.items()}))
        model.relax_computation_float32_to_float16()
        compilation = nnapy.Compilation(model.finish(), devices=[device])

        self.source, self.result = (nnapy.HardwareBuffer(x.operand.nbytes) for _ in range(2))
        inputs, outputs = ([nnapy.Memory.from_hardware_buffer(each)] for each in (self.source, self.result))
        self.execution = nnapy.Execution(compilation, inputs, outputs, reusable=True)
        self.imported = interop.ImportedBuffer(gpu.physical, gpu.device, self.source.memory)
        self.commands = gpu.record_fill(self.imported, self.dtype)

    def clear(self):
        for buffer in (self.source, self.result):
            with buffer.locked() as data:
                data[:] = 0

    def start(self, produced):
        """Starts the model behind the producer's fence, and gives the event of its end."""
        descriptor = produced.descriptor()
        if descriptor == -1:
            return self.execution.start_fenced([])
        dependency = nnapy.Event.from_fd(descriptor)
        os.close(descriptor)
        return self.execution.start_fenced([dependency])

    def error(self, finished):
        """How far the result is from 2, once it is there."""
        descriptor = finished.to_fd()
        with self.result.locked(fence=descriptor) as data:
            os.close(descriptor)
            return np.abs(data.view(self.dtype).astype(float) - 2).max()

    def run(self):
        self.clear()
        produced = self.gpu.submit(self.commands)
        self.gpu.release()
        return self.error(self.start(produced))


def main():
    gpu = Gpu()
    for device in nnapy.devices():
        for dtype, tolerance in TOLERANCES.items():
            pipeline = Pipeline(gpu, device, dtype)
            error = max(pipeline.run() for _ in range(100))
            print(f"{device.name:16} {dtype:8} greatest error in 100 frames: {error}")
            assert error <= tolerance


if __name__ == "__main__":
    main()
