"""Small detectors, segmenters and sound models whose answers are plain to see, and their metadata."""

import io
import zipfile

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from support.tflite.writer import Net, make, model, pack, write

# Left, top, right and bottom, as fractions. The last reaches out of the picture.
BOXES = np.float32([[0.125, 0.25, 0.5, 0.75], [0.5, 0, 0.75, 0.25], [0.75, 0.5, 1.25, 1.5]])


def detector(order=(0, 1, 2, 3), classes_per_box=1):
    """Finds class k in box k, with the mean of the image's channel k, from 0 to 1, as its score."""
    net = Net()
    image = net.input([1, 8, 8, 3], "uint8", scale=1 / 255)
    real = net.op("DEQUANTIZE", [image], net.tensor([1, 8, 8, 3]))
    means = net.op("MEAN", [real, net.constant(np.int32([1, 2]))], net.tensor([1, 3]))
    scores = net.op("MUL", [means, net.constant(np.eye(3, dtype="f4")[None])], net.tensor([1, 3, 3]))
    corner, size = BOXES[:, 1::-1], BOXES[:, :1:-1] - BOXES[:, 1::-1]
    anchors = net.constant(np.hstack([corner + size / 2, size]))
    options = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0) | {
        "num_classes": 3,
        "max_detections": 4,
        "max_classes_per_detection": classes_per_box,
        "nms_score_threshold": 0.01,
        "nms_iou_threshold": 0.5,
    }
    inputs = [net.constant(np.zeros((1, 3, 4), "f4")), scores, anchors]
    results = [net.tensor() for _ in range(4)]
    net.op("TFLite_Detection_PostProcess", inputs, results, custom=bytes(flexbuffers.Dumps(options)))
    net.outputs = [results[role] for role in order]
    return write(net)


def segmenter(ending, size=(8, 8)):
    """A pixel's class is its brightest channel. `ending` is ARG_MAX, SOFTMAX or some other operator."""
    net, pattern = Net(), [1, *(length or -1 for length in size)]
    shape = np.abs(pattern).tolist()
    image = net.input([*shape, 3], shape_signature=[*pattern, 3])
    if ending == "ARG_MAX":
        result = net.tensor(shape, "int32", shape_signature=pattern)
        net.op(ending, [image, net.constant(np.int32(-1))], result, output_type=2)
    else:
        result = net.tensor([*shape, 3], shape_signature=[*pattern, 3])
        net.op(ending, [image], result, **{"beta": 1.0} if ending == "SOFTMAX" else {})
    net.outputs = [result]
    return write(net)


def echo(shape, dtype="float32", **fields):
    """A Net that gives its input."""
    net = Net()
    sound = net.input(np.abs(shape).tolist(), dtype, shape_signature=shape, name="sound", **fields)
    flat = net.tensor([abs(int(np.prod(shape)))], dtype, name="echo", **fields)
    net.outputs = [net.op("RESHAPE", [sound, net.constant(np.int32([-1]))], flat)]
    return net


def _written(builder, value):
    """A dictionary is a table by slot, in which a NumPy scalar has its own type."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_written(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {slot: _written(builder, x) for slot, x in value.items() if not isinstance(x, np.generic)}
    builder.StartObject(max(value, default=0) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"Prepend{field.dtype.name.title()}Slot")(slot, int(field), 0)
    return builder.EndObject()


def sound_metadata(rate, channels):
    return {3: {0: np.uint8(4), 1: {0: np.uint32(rate), 1: np.uint32(channels)}}}


def box_metadata(order, form, in_pixels):
    properties = {0: np.uint32(order), 1: np.int8(form), 2: np.int8(in_pixels)}
    return {0: "location", 3: {0: np.uint8(3), 1: properties}}


def with_metadata(net, inputs=(), outputs=(), labels=None):
    """`labels` belong to the first output."""
    outputs = list(outputs)
    if labels:
        outputs[:1] = [(outputs or [{}])[0] | {6: [{0: "labels.txt", 2: np.int8(2)}]}]
    builder, made = flatbuffers.Builder(), model(net)
    builder.Finish(_written(builder, {3: [{2: list(inputs), 3: outputs}]}), b"M001")
    made.metadata = [make("Metadata", name="TFLITE_METADATA", buffer=len(made.buffers))]
    made.buffers.append(make("Buffer", data=np.frombuffer(builder.Output(), np.uint8)))
    content = io.BytesIO(pack(made))
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("labels.txt", "\n".join(labels or ()))
    return content.getvalue()
