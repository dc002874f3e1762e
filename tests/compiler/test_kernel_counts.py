"""Published models need no more kernels than they do now."""

import pytest

import nnapy
from nnapy.drivers.cpu.codegen.assemble import generate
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
