"""The example's pipeline: a shader on a device of its own, a fence, an execution, and another fence."""

import os
import runpy
from pathlib import Path

import pytest

import nnapy

ITERATIONS = 100
on_every_device = pytest.mark.parametrize("device", ["nnapi-reference", "nnapy-cpu", "nnapy-vulkan"])
for_every_type = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3), ("uint8", 0), ("int8", 0)]
)


@pytest.fixture(scope="module")
def example(gpu):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpu_pipeline.py"))


@pytest.fixture(scope="module")
def producer(example):
    return example["Gpu"]()


@pytest.fixture
def pipeline(example, producer, device, dtype):
    return example["Pipeline"](producer, device, dtype)


def wait_for(producer, fence):
    import vulkan

    vulkan.vkWaitForFences(producer.device, 1, [fence.handle], True, 600 * 10**9)


@on_every_device
@for_every_type
def test_the_pipeline(pipeline, tolerance):
    assert max(pipeline.run() for _ in range(ITERATIONS)) <= tolerance


@on_every_device
@for_every_type
def test_a_delayed_producer_is_waited_for(pipeline, producer, tolerance, monkeypatch):
    # Mesa exports no sync file until the gate opens, so asking for one first would hang.
    monkeypatch.setattr("nnapy.drivers.vulkan.interop._exports_sync_files", lambda _: False)
    for _ in range(ITERATIONS):
        pipeline.clear()
        finished = pipeline.start(producer.submit(pipeline.commands))
        try:
            with pytest.raises(TimeoutError):
                finished.wait(0.002)
            assert not pipeline.source.memory.array.any()
            assert not pipeline.result.memory.array.any()
        finally:
            producer.release()
        assert pipeline.error(finished) <= tolerance


@on_every_device
@for_every_type
def test_a_finished_producer(pipeline, producer, tolerance):
    for _ in range(ITERATIONS):
        pipeline.clear()
        produced = producer.submit(pipeline.commands)
        producer.release()
        wait_for(producer, produced)
        assert pipeline.error(pipeline.start(produced)) <= tolerance


@pytest.mark.parametrize(("device", "dtype"), [("nnapy-vulkan", "uint8")])
def test_a_fence_gives_one_descriptor(pipeline, producer):
    produced = producer.submit(pipeline.commands)
    producer.release()
    wait_for(producer, produced)
    if (descriptor := produced.descriptor()) != -1:
        assert produced.is_sync_file
        os.close(descriptor)
    with pytest.raises(nnapy.BadState, match="already given"):
        produced.descriptor()
