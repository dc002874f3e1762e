"""Random cases of the operations that rank, suppress, scatter, pool regions or transform.

A function gives an operation, its inputs with their values, and operands like its outputs.
"""

import math

import numpy as np
from support.single_op import tensor

from nnapy.ops import arithmetic, indexing, lookup, rearranging, reduction, searching, segments, spectral
from nnapy.ops.attributes import window_geometry
from nnapy.ops.detection import postprocess, proposals, regions
from nnapy.ops.upsampling import MaxPoolWithArgmax2D, MaxUnpool2D, TransposeConv3D

# Around one, two and three levels of the tournament.
LENGTHS = (1, 2, 7, 15, 16, 17, 33, 64, 65, 100, 255, 256, 257, 700)
REALS = ("float32", "float32", "float16", "q-uint8", "q-int8")
NUMBERS = (*REALS, "q-int16", "int32", "int64", "int8", "uint8", "uint32")
ODD = (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0)
FLOAT, INT, LONG = tensor(0), tensor(0, "int32"), tensor(0, "int64")
DRAWS = {}


def draw(function):
    DRAWS[function.__name__] = function
    return function


def stored(real, form, scale=1 / 32):
    if not form.startswith("q-"):
        return tensor(real, form)
    like = tensor(0, form[2:], scale, {"q-uint8": 120, "q-int8": -3}.get(form, 0))
    return like.holding(like.store(real))


def numbers(s, shape, form, is_odd=True):
    """Often with many ties, and with the type's strangest values."""
    real = s.rng.uniform(-3, 3, shape)
    real = np.array(np.round(real) if s.chance(0.4) else real)
    is_integer = not form.startswith(("q-", "float"))
    x = stored(np.array(np.round(real * 20)).astype(int).astype(form) if is_integer else real, form)
    if is_odd and s.chance(0.5):
        odd = ODD if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        places = s.rng.random(shape) < s.pick(0.05, 0.7)
        x.value[places] = s.rng.choice(np.array(odd, x.dtype), places.sum())
    return x


def leading(s):
    return s.pick((), (1,), (s.between(2, 40),), s.pair(1, 4))


def indexes(s, values):
    return tensor(values, s.pick("int32", "int64"))


def corners(s, shape, field=8):
    """On a grid, so that some are equal or empty, and some overlaps equal a threshold."""
    low = s.rng.integers(0, 2 * field, (*shape, 2)) / 2
    return np.concatenate([low, low + s.rng.integers(0, 9, low.shape) / 2], axis=-1)


def coordinates(real, form):
    return stored(real, "q-uint16" if form.startswith("q-") else form, 0.125)


@draw
def top_k(s):
    x = numbers(s, (*leading(s), s.pick(*LENGTHS, 4097)), s.pick(*NUMBERS))
    return reduction.TopK(k=min(s.pick(1, 2, 20, 5000), x.dims[-1])), [x], [x, INT]


@draw
def cumsum(s):
    x = numbers(s, s.shape(), s.pick(*NUMBERS), is_odd=s.chance(0.3))
    op = reduction.Cumsum(axis=s.between(-x.rank, x.rank - 1), exclusive=s.chance(0.5), reverse=s.chance(0.5))
    return op, [x], [x]


@draw
def scatter(s):
    shape, form, count = s.shape(), s.pick(*NUMBERS), s.pick((), (0,), (s.channels(),), s.pair(1, 5))
    depth = s.between(1, len(shape))
    updates = numbers(s, (*count, *shape[depth:]), form)
    updates = tensor(updates.data > 0, "bool") if s.chance(0.1) else updates
    places = indexes(s, s.rng.integers(shape[:depth], size=(*count, depth)))
    return indexing.ScatterNd(shape=shape), [places, updates], [updates]


@draw
def segment(s):
    x, count = numbers(s, s.shape(), s.pick("float32", "int32")), s.between(1, 20)
    record = s.pick(*segments.UnsortedSegment.__subclasses__())
    return (
        record(count=count),
        [x, indexes(s, s.rng.integers(-2, count, x.dims[: s.between(1, x.rank)]))],
        [x],
    )


@draw
def sparse_to_dense(s):
    shape, form, count = s.shape(), s.pick(*NUMBERS), s.pick(0, 1, 40)
    values = numbers(s, s.pick((), (count,)), form)
    places = indexes(s, s.rng.integers(shape, size=(count, len(shape))))
    return segments.SparseToDense(shape=shape), [values, places, numbers(s, (), form)], [values]


@draw
def where(s):
    x = numbers(s, s.pick((), s.shape(), s.shape(), (0, 3)), s.pick(*NUMBERS))
    return searching.Where(), [tensor(x.data > 0, "bool") if s.chance(0.5) else x], [s.pick(INT, LONG)]


@draw
def unique(s):
    x = numbers(s, (s.pick(0, *LENGTHS),), s.pick(*NUMBERS))
    return searching.Unique(), [x], [x, s.pick(INT, LONG)]


@draw
def bucketize(s):
    form = s.pick("float32", "int32", "int64", "uint8")
    boundaries = np.sort(np.round(s.rng.uniform(-4, 4, s.pick(0, 1, 7, 8, 40)), s.pick(0, 1)))
    return searching.Bucketize(boundaries=tuple(boundaries.tolist())), [numbers(s, s.shape(), form)], [INT]


@draw
def hashtable(s):
    wanted, keys = (numbers(s, (s.pick(*LENGTHS),), "int32") for _ in range(2))
    rows = numbers(s, (*keys.dims, *s.pick((), (5,), (2, 3))), s.pick("float32", "int32", "q-uint8"))
    return lookup.HashtableLookup(), [wanted, keys, rows], [rows, tensor(0, "uint8", 1)]


@draw
def suppression(s):
    count = s.pick(0, *LENGTHS)
    boxes = corners(s, (count,), s.pick(2, 8))[:, s.pick([0, 1, 2, 3], [2, 1, 0, 3])]
    boxes[s.rng.random(boxes.shape) < 0.01] = s.pick(*ODD)
    op = searching.NonMaxSuppression(
        limit=s.pick(0, 1, 10, 100, 1000),
        iou_threshold=s.pick(0.0, 0.25, 0.5, 1.0),
        score_threshold=s.pick(-math.inf, -1.0, 0.0, 1.0),
        sigma=s.pick(0.0, 0.5),
    )
    scores = tensor(s.rng.uniform(-3, 3, count)) if op.sigma else numbers(s, (count,), "float32")
    return op, [tensor(boxes), scores], [INT, FLOAT, INT]


@draw
def detection(s):
    is_tflite, form = s.chance(0.5), s.pick("float32", "q-uint8", "q-int8")
    batch, count, classes = 1 if is_tflite else s.between(1, 3), s.pick(*LENGTHS), s.pick(2, 3, 21)
    scores = numbers(s, (batch, count, classes), form)
    encodings = stored(s.rng.uniform(-2, 2, (batch, count, s.pick(4, 4, 6))), form)
    anchors = stored(s.rng.uniform(0.3, 2, (count, 4)), form)
    shared = {
        "scales": (10.0, 9.0, 5.0, 4.0),
        "regular_nms": s.chance(0.5),
        "max_detections": s.pick(1, 10, 100),
        "max_classes_per_detection": s.pick(1, 1, 3),
        "detections_per_class": s.pick(1, 3, 100),
        "score_threshold": s.pick(0.0, 1.0, 2.9, 5.0),
        "iou_threshold": s.pick(0.1, 0.6),
    }
    if is_tflite:
        op = postprocess.TfliteDetectionPostprocess(num_classes=classes - s.between(0, 1), **shared)
        return op, [encodings, scores, anchors], [FLOAT] * 4
    op = postprocess.DetectionPostprocessing(background_in_label=s.chance(0.5), **shared)
    return op, [scores, encodings, anchors], [FLOAT, FLOAT, INT, INT]


@draw
def limited_suppression(s):
    form, count, classes = s.pick(*REALS), s.pick(0, 1, 2, 17, 70), s.between(2, 4)
    op = proposals.BoxWithNmsLimit(
        score_threshold=s.pick(-2.0, 0.0, 1.0),
        max_detections=s.pick(-1, 0, 3, 20),
        kernel=s.pick("hard", "linear", "gaussian"),
        iou_threshold=s.pick(0.25, 0.5),
        sigma=0.5,
        nms_score_threshold=s.pick(-1.0, 0.0, 0.5),
    )
    scores = stored(s.rng.uniform(-3, 3, (count, classes)), form)
    boxes = coordinates(corners(s, (count, classes), 3).reshape(count, 4 * classes), form)
    batches = tensor(np.cumsum(s.rng.random(count) < 0.1) % 3, "int32")
    return op, [scores, boxes, batches], [scores, boxes, INT, INT]


@draw
def proposal(s):
    form, layout, shape = (
        s.pick(*REALS),
        s.pick("NHWC", "NCHW"),
        (s.between(1, 3), *s.pair(1, 9), s.between(1, 4)),
    )
    order = (0, 3, 1, 2) if layout == "NCHW" else (0, 1, 2, 3)
    scores = numbers(s, tuple(shape[axis] for axis in order), form)
    deltas = stored(s.rng.uniform(-0.5, 0.5, (*shape[:3], 4 * shape[3])).transpose(order), form)
    anchors = coordinates(corners(s, shape[3:], 2), form)
    sizes = coordinates(s.rng.integers(5, 30, (shape[0], 2)), form)
    op = proposals.GenerateProposals(
        stride=(2.0, 3.0),
        pre_nms_limit=s.pick(-1, 5, 100),
        post_nms_limit=s.pick(0, 3, 100),
        iou_threshold=0.3137,
        min_size=s.pick(0.0137, 1.137),
        layout=layout,
    )
    return op, [scores, deltas, anchors, sizes], [scores, sizes, INT]


@draw
def box_transform(s):
    form, count = s.pick(*REALS), s.pick(*LENGTHS)
    boxes, sizes = coordinates(corners(s, (count,)), form), coordinates(s.rng.integers(5, 12, (3, 2)), form)
    deltas = stored(s.rng.uniform(-1, 1, (count, 4 * s.between(1, 5))), form)
    batches = tensor(s.rng.integers(3, size=count), "int32")
    return proposals.AxisAlignedBboxTransform(), [boxes, deltas, batches, sizes], [boxes]


@draw
def region(s):
    form, layout, count, (height, width) = (
        s.pick(*REALS),
        s.pick("NHWC", "NCHW"),
        s.between(1, 9),
        s.pair(1, 22),
    )
    shape = (2, height, width, s.channels()) if layout == "NHWC" else (2, s.channels(), height, width)
    x = numbers(s, shape, form, is_odd=False)
    boxes = np.sort(s.rng.integers((4 * width + 1, 2 * height + 1), size=(count, 2, 2)), axis=1).reshape(
        -1, 4
    )
    shared = {"size": s.pair(1, 7), "stride": (2.0, 4.0), "layout": layout}
    op = s.pick(regions.RoiPooling(**shared), regions.RoiAlign(sampling=s.pair(0, 2), **shared))
    return op, [x, coordinates(boxes, form), tensor(s.rng.integers(2, size=count), "int32")], [x]


@draw
def keypoint(s):
    form, layout, count, side = s.pick(*REALS), s.pick("NHWC", "NCHW"), s.between(1, 5), s.between(2, 9)
    shape = (count, side, side, s.channels()) if layout == "NHWC" else (count, s.channels(), side, side)
    maps, boxes = stored(s.rng.uniform(-3, 3, shape), form), coordinates(corners(s, (count,)), form)
    return regions.HeatmapMaxKeypoint(layout=layout), [maps, boxes], [maps, boxes]


@draw
def fourier(s):
    lengths = s.pick((1, s.pick(1, 2, 64, 67, 128, 400, 512, 4096)), (s.pick(2, 5, 128), s.pick(1, 8, 130)))
    shape = (*s.pick((), (3,), (2, 2)), *(max(length + s.pick(0, 0, -3, 2), 1) for length in lengths))
    x = tensor(s.rng.normal(size=shape) / math.sqrt(math.prod(lengths)))
    return spectral.Rfft2D(lengths=lengths), [x], [tensor(0, "complex64")]


@draw
def complex_part(s):
    parts = numbers(s, (*s.shape(), 2), "float32").data * np.float32(s.pick(1, 1e30, 1e-30))
    x = tensor(parts.view("complex64")[..., 0], "complex64")
    return s.pick(spectral.Real(), spectral.Imag(), spectral.ComplexAbs()), [x], [FLOAT]


@draw
def formula(s):
    x, y = (numbers(s, (500,), "float32") for _ in range(2))
    op = s.pick(arithmetic.Atan2(), arithmetic.FloorMod(), rearranging.FakeQuant(low=-1.3, high=2.0, bits=5))
    if isinstance(op, rearranging.FakeQuant):
        return op, [x], [x]
    spread = s.pick(1, 37)
    return op, [tensor(each.data * 10 ** s.rng.uniform(-spread, spread, 500)) for each in (x, y)], [x]


@draw
def placement(s):
    form = s.pick(*NUMBERS)
    x = numbers(s, (*s.pair(1, 5), s.channels())[s.between(0, 1) :], form)
    op, *others = s.pick(
        [rearranging.MatrixDiag()],
        [rearranging.MatrixSetDiag(), numbers(s, (*x.dims[:-2], min(x.dims[-2:])), form)],
        [rearranging.Dilate(dilations=tuple(s.between(1, 3) for _ in x.dims)), numbers(s, (), form)],
    )
    return op, [x, *others], [x]


@draw
def reversal(s):
    x = numbers(s, (*s.pair(1, 5), s.channels())[s.between(0, 1) :], s.pick(*NUMBERS))
    axis, batch = s.rng.permutation(x.rank)[:2].tolist()
    lengths = indexes(s, s.rng.integers(x.dims[axis] + 1, size=x.dims[batch]))
    return rearranging.ReverseSequence(axis=axis, batch_axis=batch), [x, lengths], [x]


@draw
def bitcast(s):
    x, like = (
        numbers(s, (s.channels(), 8), s.pick(*NUMBERS[3:], "float32")),
        tensor(0, s.pick("uint8", "int16", "int32", "int64")),
    )
    x = x.holding(x.data[:, : max(like.dtype.itemsize // x.dtype.itemsize, 1)].copy())
    return rearranging.Bitcast(width=like.dtype.itemsize), [x], [like]


@draw
def unpooling(s):
    x, window = numbers(s, (s.between(1, 2), *s.pair(3, 9), s.channels()), "float32"), s.pair(1, 3)
    if s.chance(0.5):
        positions = tensor(s.rng.uniform(-2, 9, x.dims))
        return MaxUnpool2D(window=window, stride=window), [x, positions], [x]
    op = MaxPoolWithArgmax2D(window=window, stride=s.pair(1, 3), padding=s.pick("same", "valid"))
    return op, [x], [x, x]


@draw
def transposed_3d(s):
    window, stride, dilation = (tuple(s.between(1, most) for _ in range(3)) for most in (3, 3, 2))
    size, padding, (depth, channels) = (
        [s.between(5, 9) for _ in range(3)],
        s.pick("same", "valid"),
        s.pair(1, 20),
    )
    x = tensor(s.rng.normal(size=(2, *window_geometry(size, window, stride, dilation, padding)[0], depth)))
    weights, bias = (
        tensor(s.rng.normal(size=(*window, channels, depth)) / 9),
        tensor(s.rng.normal(size=channels)),
    )
    op = TransposeConv3D(output_shape=(2, *size, channels), stride=stride, dilation=dilation, padding=padding)
    return op, [x, weights, bias], [x]
