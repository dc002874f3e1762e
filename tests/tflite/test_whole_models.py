"""Every published model that runs, beside LiteRT's default path."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from support.tflite.oracle import XNNPACK, assert_agree, litert, on_x86, ours
from support.tflite.samples import samples

import nnapy

FLOAT = (
    "add",
    "dtln_quant_1",
    "face_detection_full_range_sparse",
    "face_detection_short_range",
    "mobilenet_v1_0.25_224_float",
    "movie_review",
    "multi_signatures",
    "selfie_segmentation",
)
QUANTIZED = (
    "deeplabv3_mnv2_dm05_pascal_quant",
    "keras_lstm_mnist_ptq",
    "micro_wake_word_okay_nabu",
    "mlperf_tiny_anomaly_int8",
    "mlperf_tiny_kws_int8",
    "mlperf_tiny_resnet_int8",
    "mlperf_tiny_vww_int8",
    "mobilenet_v1_0.25_128_quant",
    "mobilenet_v2_1.0_224_quant",
    "movenet_single_pose_lightning_ptq",
    "ssd_mobilenet_v1_quant",
)
SIXTEEN_BITS = ("seanet_conv13_int16",)
RUNNING = (*FLOAT, *QUANTIZED, *SIXTEEN_BITS)
REFUSED = ("split_concat_edgetpu",)
CALLS = 6


def outputs_of(shared, name):
    """For nnapy and for LiteRT, each output over all the calls. State carries over between them."""
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    calls = samples(LiteRT(model_content=content), CALLS, shared / "models" / "cat_720p.jpg")
    runs = ours(content), litert(content, XNNPACK)
    return [list(map(np.stack, zip(*[run(*inputs) for inputs in calls], strict=True))) for run in runs]


def test_no_model_is_left_out(shared):
    assert {path.stem for path in (shared / "models").glob("*.tflite")} == {*RUNNING, *REFUSED}


@pytest.mark.parametrize("name", RUNNING)
def test_a_model_runs_in_generated_code(shared, name):
    plan = nnapy.load(shared / "models" / f"{name}.tflite").compilation().plan
    assert [placement.name for placement in plan.placements if placement.device != "nnapy-cpu"] == []


@pytest.mark.parametrize("name", FLOAT)
def test_a_float_model_agrees(shared, name):
    # Sums in another order differ by 1e-7 in a layer, and by some hundreds of times that after a network.
    assert_agree(*outputs_of(shared, name), tolerance=1e-4)


@on_x86
@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_model_gives_the_same_bytes(shared, name):
    assert_agree(*outputs_of(shared, name), tolerance=0)


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_an_int16_layer_is_within_a_step(shared, name):
    # LiteRT cuts the multiplier of a 64-bit sum to 16 bits.
    assert_agree(*outputs_of(shared, name), steps=1)
