"""Published models need no more kernels than they do now."""

import pytest

import nnapy
from nnapy.drivers.cpu.codegen.assemble import Module, generate
from nnapy.drivers.cpu.processor import Processor

MOST_KERNELS = {
    "mobilenet_v1_0.25_224_float": 36,
    "mobilenet_v2_1.0_224_quant": 62,
    "mlperf_tiny_resnet_int8": 43,
    "selfie_segmentation": 96,
    "face_detection_short_range": 66,
    "keras_lstm_mnist_ptq": 19,
}


@pytest.mark.parametrize(("name", "most"), MOST_KERNELS.items())
def test_kernel_count(shared, name, most):
    graph = nnapy.load(shared / "models" / f"{name}.tflite", devices=["nnapi-reference"]).compilation().graph
    processor = Processor("avx512-vbmi", first_cache=48 << 10, second_cache=1 << 20)
    assert len(generate(graph, processor).jobs) <= most


@pytest.mark.parametrize("name", ["movenet_single_pose_lightning_ptq", "mlperf_tiny_vww_int8"])
def test_emitting_alike_layers_once_changes_nothing(shared, name, monkeypatch):
    graph = nnapy.load(shared / "models" / f"{name}.tflite", devices=["nnapi-reference"]).compilation().graph

    def made():
        generated = generate(graph, Processor("avx2", threads=2))
        calls = [entry for stage in generated.stages for task in stage for entry in task]
        small = [
            b.data.tobytes()
            for entry in calls
            for b in entry.buffers()
            if b.value is not None and b.size < 999
        ]
        return generated.module.text(), [entry.kernel for entry in calls], small

    once = made()
    monkeypatch.setattr(Module, "add_once", lambda self, _, emit: self.add(emit()))
    assert made() == once
