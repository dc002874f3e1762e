"""Detection records, where Android's conformance cases are too small to reach."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.single_op import graph_of, ints, run, tensor, zeros
from support.tflite.oracle import litert
from support.tflite.writer import Net, write

from nnapy.graph import BadData
from nnapy.ops.base.boxes import overlaps, suppress
from nnapy.ops.detection.postprocess import DetectionPostprocessing
from nnapy.ops.detection.proposals import AxisAlignedBboxTransform, BoxWithNmsLimit
from nnapy.ops.detection.regions import HeatmapMaxKeypoint, RoiAlign, RoiPooling
from nnapy.ops.evaluate import evaluate
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

SSD = {
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
    "num_classes": 20,
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 1e-8,
    "nms_iou_threshold": 0.6,
}


def postprocess_in_both(quantized, anchors=700, background=1, levels=256, **changes):
    """The outputs of nnapy and of LiteRT. Fewer `levels` of score make more ties."""
    rng, options, net = np.random.default_rng(anchors), SSD | changes, Net()
    shape = (1, anchors, options["num_classes"] + background)
    scores = np.floor(rng.random(shape) ** 40 * levels) if quantized else rng.random(shape) ** 4 * 256
    scores[..., :background] = 255
    stored = [rng.integers(100, 156, (1, anchors, 4)), scores, rng.integers(30, 200, (anchors, 4))]
    values = []
    for value, scale, zero_point in zip(stored, (0.08, 1 / 256, 0.005), (128, 0, 0), strict=True):
        values.append(value.astype(np.uint8) if quantized else np.float32((value - zero_point) * scale))
        net.input(value.shape, values[-1].dtype, scale if quantized else None, zero_point)
    custom = bytes(flexbuffers.Dumps(options))
    net.outputs = net.op("TFLite_Detection_PostProcess", net.inputs, [net.tensor() for _ in range(4)], custom)
    content = write(net)
    return evaluate(convert(read(content)).graph, values), litert(content)(*values)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("use_regular_nms", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"background": 0},
        {"levels": 3},
        {"anchors": 7},
        {"anchors": 1917, "num_classes": 90},
        {"nms_iou_threshold": 0.01},
        {"nms_iou_threshold": 1.0},
        {"nms_score_threshold": 254 / 256, "max_detections": 40},
        {"nms_score_threshold": 2.0},
        {"max_detections": 300},
        {"detections_per_class": 2, "num_classes": 3},
    ],
    ids=str,
)
def test_postprocess_gives_litert_s_detections_in_its_order(quantized, use_regular_nms, changes):
    actual, expected = postprocess_in_both(quantized, use_regular_nms=use_regular_nms, **changes)
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    assert actual[3] == expected[3]
    count = int(expected[3].item())
    # LiteRT leaves the unused rows unwritten.
    for value, truth in zip(actual[:3], expected, strict=False):
        np.testing.assert_allclose(value[:, :count], truth[:, :count], rtol=0, atol=1e-6)
        assert not value[:, count:].any()


def test_postprocess_with_several_classes_per_detection():
    actual, expected = postprocess_in_both(False, max_classes_per_detection=3)
    for value, truth in zip(actual, expected, strict=True):
        np.testing.assert_allclose(value, truth, rtol=0, atol=1e-6)


def test_nnapi_s_postprocess_drops_scores_and_overlaps_equal_to_their_thresholds():
    op = DetectionPostprocessing(
        scales=(1, 1, 1, 1),
        regular_nms=False,
        max_detections=3,
        max_classes_per_detection=1,
        detections_per_class=1,
        score_threshold=0.25,
        iou_threshold=0.5,
        background_in_label=False,
    )
    scores = tensor([[[0, 1], [0, 0.5], [0, 0.25]], [[0, 0.5], [0, 1], [0, 0.75]]])
    anchors = tensor([[0, 0, 2, 2], [0, 0, 2, 1], [9, 9, 1, 1]])
    outputs = [zeros(), zeros(), ints(0), ints(0)]
    kept, _, _, counts = evaluate(graph_of(op, [scores, zeros(2, 3, 4), anchors], outputs), [])
    assert (kept.tolist(), counts.tolist()) == ([[1, 0, 0], [1, 0.75, 0]], [1, 2])


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 193, 900])
def test_suppression_in_blocks_equals_the_plain_loop(count):
    rng = np.random.default_rng(count)
    corners = rng.random((count, 2), np.float32) * 8
    boxes, order = np.hstack([corners, corners + 1]), rng.permutation(count)
    clashes, expected = overlaps(boxes, boxes) > 0.3, []
    for candidate in order:
        if not clashes[candidate, expected].any():
            expected.append(candidate)
    for limit in (5, count):
        kept, kept_boxes = suppress(boxes.__getitem__, order, limit, 0.3)
        assert order[kept].tolist() == expected[:limit]
        np.testing.assert_array_equal(kept_boxes, boxes[expected[:limit]])


def test_nms_of_no_boxes_gives_empty_results():
    op = BoxWithNmsLimit(
        score_threshold=0,
        max_detections=-1,
        kernel="hard",
        iou_threshold=0.5,
        sigma=1,
        nms_score_threshold=0.1,
    )
    graph = graph_of(op, [zeros(0, 2), zeros(0, 8), ints([])], [zeros(), zeros(), ints(0), ints(0)])
    assert [result.shape for result in evaluate(graph, [])] == [(0,), (0, 4), (0,), (0,)]


def test_roi_align_reproduces_a_plane_on_a_map_that_is_not_square():
    y, x = np.indices((5, 9))
    op = RoiAlign(size=(2, 3), stride=(2, 4))
    result = run(op, tensor((100 * y + x)[None, :, :, None]), tensor([[4, 0, 28, 8]]), ints([0]))
    np.testing.assert_allclose(result[0, :, :, 0], [[102, 104, 106], [302, 304, 306]], rtol=1e-6)


def test_keypoint_is_the_peak_of_a_paraboloid():
    y, x = np.indices((6, 6))
    heatmap = tensor((7 - (x - 3.25) ** 2 - 2 * (y - 1.75) ** 2)[None, :, :, None])
    score, point = evaluate(
        graph_of(HeatmapMaxKeypoint(), [heatmap, tensor([[0, 10, 6, 22]])], [zeros()] * 2), []
    )
    np.testing.assert_allclose([score.item(), *point.ravel()], [7, 3.75, 14.5], rtol=1e-6)


@pytest.mark.parametrize("record", [RoiAlign, RoiPooling])
@pytest.mark.parametrize(
    ("box", "batch", "message"),
    [
        ([0, 0, 2, 2], 1, "batch index must be from 0 to 0, not 1"),
        ([0, 0, 2, 2], -1, "batch index must be from 0 to 0, not -1"),
        ([3, 0, 2, 2], 0, "x1 <= x2"),
        ([0, 0, np.nan, 2], 0, "x1 <= x2"),
        ([0, 0, 2, 5], 0, "must lie within the image"),
        ([-1, 0, 2, 2], 0, "must lie within the image"),
    ],
)
def test_regions_are_checked(record, box, batch, message):
    with pytest.raises(BadData, match=message):
        run(record(size=(2, 2), stride=(1, 1)), zeros(1, 4, 8, 1), tensor([box]), ints([batch]))


def test_an_absurd_sampling_ratio_is_refused_at_once():
    op = RoiAlign(size=(2, 2), stride=(1, 1), sampling=(2**31 - 1, 1))
    with pytest.raises(BadData, match="limit on tensor bytes"):
        run(op, zeros(1, 4, 8, 1), tensor([[0, 0, 2, 2]]), ints([0]))


def test_quantized_coordinates_must_be_in_eighths():
    inputs = [zeros(1, 4, dtype="uint16", scale=0.25), zeros(1, 4), ints([0]), zeros(1, 2)]
    with pytest.raises(BadData, match=r"scale 0\.125"):
        AxisAlignedBboxTransform().shapes(inputs)
