"""Every published model that runs, beside LiteRT's default path."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from support.tflite.oracle import REFERENCE, XNNPACK, assert_agree, litert, ours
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
    "seanet_conv13_int16",
    "ssd_mobilenet_v1_quant",
)
REFUSED = ("split_concat_edgetpu",)
CALLS = 6


def outputs_of(shared, name, *engines):
    """For each engine, each output over all the calls. They run in order, so that state carries over."""
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    calls = samples(LiteRT(model_content=content), CALLS, shared / "models" / "cat_720p.jpg")
    runs = [engine(content) for engine in engines]
    return [list(map(np.stack, zip(*[run(*inputs) for inputs in calls], strict=True))) for run in runs]


def default_path(content):
    return litert(content, XNNPACK)


def test_no_model_is_left_out(shared):
    assert {path.stem for path in (shared / "models").glob("*.tflite")} == {*FLOAT, *QUANTIZED, *REFUSED}


@pytest.mark.parametrize("name", FLOAT + QUANTIZED)
def test_a_model_runs_in_generated_code(shared, name):
    plan = nnapy.load(shared / "models" / f"{name}.tflite").compilation().plan
    assert [placement.name for placement in plan.placements if placement.device != "nnapy-cpu"] == []


@pytest.mark.parametrize("name", FLOAT)
def test_a_float_model_agrees(shared, name):
    # Sums in another order differ by 1e-7 in a layer, and by some hundreds of times that after a network.
    assert_agree(*outputs_of(shared, name, ours, default_path), tolerance=1e-4)


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_model_is_as_near_as_litert_is_to_itself(shared, name):
    outputs = outputs_of(shared, name, ours, default_path, lambda content: litert(content, REFERENCE))
    for actual, expected, other in zip(*outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        error, theirs, spread = (
            np.abs(np.float64(value) - expected).sum() for value in (actual, other, np.median(expected, 0))
        )
        assert error <= 2 * theirs + 0.03 * spread
