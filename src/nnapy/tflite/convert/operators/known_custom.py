"""The custom operators that published models commonly use."""

import struct
from typing import Any

from nnapy.graph import BadData, Op
from nnapy.ops.convolution import TransposeConv2D
from nnapy.ops.detection.postprocess import TfliteDetectionPostprocess
from nnapy.ops.upsampling import MaxPoolWithArgmax2D, MaxUnpool2D
from nnapy.tflite.convert.operators.decoding import pooling_window, window_options
from nnapy.tflite.convert.operators.rule import NodeSite, OperatorRule

# MediaPipe's options are TFLite's C structures: these fields, each an int32.
_CONVOLUTION_FIELDS = ("padding", "stride_w", "stride_h")
_POOLING_FIELDS = (*_CONVOLUTION_FIELDS, "filter_width", "filter_height", "fused_activation_function")

_DETECTION_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}


def _window(site: NodeSite, fields: tuple[str, ...]) -> dict[str, Any]:
    stored = site.node.custom_options or b""
    if len(stored) < 4 * len(fields):
        raise BadData(f"its options have {len(stored)} bytes, not {4 * len(fields)}")
    site.options = {"fused_activation_function": 0}
    site.options.update(zip(fields, struct.unpack_from(f"<{len(fields)}i", stored), strict=True))
    site.options["padding"] -= 1  # In C, 0 is unknown padding.
    return window_options(site)


def _transpose_conv(site: NodeSite) -> Op:
    return TransposeConv2D(output_shape=None, **_window(site, _CONVOLUTION_FIELDS))


def _max_pool(site: NodeSite) -> Op:
    attributes = _window(site, _POOLING_FIELDS)
    return MaxPoolWithArgmax2D(window=pooling_window(site), **attributes)


def _max_unpool(site: NodeSite) -> Op:
    stride = _window(site, _POOLING_FIELDS)["stride"]
    return MaxUnpool2D(window=pooling_window(site), stride=stride)


def _flexbuffer_number(stored: bytes, key: str) -> float:
    from flatbuffers import flexbuffers

    try:
        entry = flexbuffers.GetRoot(stored).AsMap[key]
        if not (entry.IsNumeric or entry.IsBool):
            raise BadData("it is not a number")
        return float(entry.AsFloat)
    except KeyError:
        if key not in _DETECTION_DEFAULTS:
            raise BadData(f"its option {key} is missing") from None
        return _DETECTION_DEFAULTS[key]
    except (ValueError, TypeError, IndexError, OverflowError, struct.error) as error:
        raise BadData(f"its option {key} cannot be read: {error}") from None


def _detection_postprocess(site: NodeSite) -> Op:
    def real(key: str) -> float:
        return _flexbuffer_number(site.node.custom_options or b"", key)

    def count(key: str) -> int:
        if not 0 <= real(key) < 1 << 31:
            raise BadData(f"its option {key} must be a count, not {real(key)}")
        return int(real(key))

    return TfliteDetectionPostprocess(
        scales=(real("y_scale"), real("x_scale"), real("h_scale"), real("w_scale")),
        num_classes=count("num_classes"),
        max_detections=count("max_detections"),
        max_classes_per_detection=count("max_classes_per_detection"),
        detections_per_class=count("detections_per_class"),
        regular_nms=bool(real("use_regular_nms")),
        score_threshold=real("nms_score_threshold"),
        iou_threshold=real("nms_iou_threshold"),
    )


RULES = {
    "TFLite_Detection_PostProcess": OperatorRule(
        (TfliteDetectionPostprocess,), _detection_postprocess, 3, results=("float",) * 4
    ),
    "Convolution2DTransposeBias": OperatorRule((TransposeConv2D,), _transpose_conv, 3),
    "MaxPoolingWithArgmax2D": OperatorRule((MaxPoolWithArgmax2D,), _max_pool, results=("same", "float")),
    "MaxUnpooling2D": OperatorRule((MaxUnpool2D,), _max_unpool, 2),
}
