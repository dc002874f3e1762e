"""What `Predictor` makes of a model's outputs, and what it leaves alone."""

from itertools import permutations

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.tflite import tasks
from support.tflite.writer import Net, write

from nnapy import BadData, Predictor

# The detector's scores are 0.6, 0.2 and 1.
PHOTO = Image.new("RGB", (400, 200), (153, 51, 255))
FOUND = [(2, "c", pytest.approx(1), (300, 100, 400, 200)), (0, "a", pytest.approx(0.6), (50, 50, 200, 150))]
# Half green, three eighths red, and the rest blue.
STRIPES = Image.fromarray((255 * np.eye(3, dtype="u1"))[np.tile([1, 1, 1, 1, 0, 0, 0, 2], (8, 1))])


@pytest.mark.parametrize("order", [*list(permutations(range(4)))[::5], (2, 1, 0)])
def test_a_detector_is_read_whatever_the_order_of_its_outputs(order):
    result = Predictor(tasks.detector(order), labels=["a", "b", "c"])(PHOTO)
    assert result.objects == FOUND
    assert result.top is result.shares is result.mask is None


@pytest.mark.parametrize(("threshold", "numbers"), [(-1, [2, 0, 1]), (0.3, [2, 0]), (1.1, [])])
def test_the_threshold_chooses_among_the_objects_that_the_model_counts(threshold, numbers):
    assert [
        found.number for found in Predictor(tasks.detector(), threshold=threshold)(PHOTO).objects
    ] == numbers


def test_a_box_may_have_several_classes():
    result = Predictor(tasks.detector(classes_per_box=2), threshold=0.1)(PHOTO)
    assert [found.number for found in result.objects] == [2, 0, 1]


def test_boxes_are_in_the_pixels_of_the_upright_photo():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.rotate(90, expand=True).save("sideways.jpg", exif=exif)
    predictor = Predictor(tasks.detector())
    with Image.open("sideways.jpg") as opened:
        for source in ("sideways.jpg", opened):
            result = predictor(source)
            assert [found.box for found in result.objects] == [found[-1] for found in FOUND]
            assert result.draw().size == PHOTO.size
    assert predictor(np.asarray(PHOTO.resize((8, 8)))).objects[1].box == (1, 2, 4, 6)


@pytest.mark.parametrize(
    ("box", "order", "form", "in_pixels"),
    [
        ([0.125, 0.25, 0.5, 0.75], [], 1, False),
        ([0.25, 0.125, 0.75, 0.5], [1, 0, 3, 2], 1, False),
        ([0.75, 0.125, 0.25, 0.5], [1, 2, 3, 0], 1, False),
        ([2, 2, 6, 4], [], 2, True),
        ([0.3125, 0.5, 0.375, 0.5], [], 3, False),
    ],
)
def test_a_detector_is_known_by_its_metadata(box, order, form, in_pixels):
    net = Net()
    net.input([1, 8, 16, 3])
    for value in ([[7, 0]], [[box, [np.nan] * 4]], [[0.9, 0.8]]):
        net.outputs.append(net.op("ABS", [net.constant(np.float32(value))], net.tensor(np.shape(value))))
    outputs = [{0: "category"}, tasks.box_metadata(order, form, in_pixels), {0: "score"}]
    result = Predictor(tasks.with_metadata(net, outputs=outputs, labels=list("abcdefgh")))(PHOTO)
    assert result.objects == [(7, "h", pytest.approx(0.9), (50, 50, 200, 150))]
    assert Predictor(write(net))(PHOTO).objects is None


@pytest.mark.parametrize("size", [(8, 8), (None, None)])
@pytest.mark.parametrize("ending", ["ARG_MAX", "SOFTMAX", "TANH"])
def test_each_class_gets_its_share(ending, size):
    model = tasks.segmenter(ending, size)
    result = Predictor(model, labels=["red", "green", "blue"])(STRIPES)
    assert result.shares == [(1, "green", 0.5), (0, "red", 0.375), (2, "blue", 0.125)]
    np.testing.assert_array_equal(result.mask, np.argmax(STRIPES, axis=2))
    unlabelled = Predictor(model)(STRIPES).shares
    assert unlabelled == (
        None if ending == "TANH" else [share._replace(label=None) for share in result.shares]
    )


def test_one_score_for_each_pixel_is_a_mask_only_with_a_label():
    net = Net()
    net.outputs = [net.op("LOGISTIC", [net.input([1, 8, 8, 1])], net.tensor([1, 8, 8, 1]))]
    assert Predictor(write(net))(STRIPES).shares is None
    labelled = tasks.with_metadata(net, labels=["bright"])
    assert Predictor(labelled)(STRIPES).shares == [(0, "background", 0.5), (1, "bright", 0.5)]
    assert Predictor(labelled, threshold=0.35)(STRIPES).shares[0] == (1, "bright", 0.875)


def test_each_item_of_a_batch_has_its_findings():
    result = Predictor(tasks.segmenter("ARG_MAX"))(
        np.eye(3, dtype="f4")[:, None, None] * np.ones((8, 8, 1), "f4")
    )
    assert [item.shares for item in result.items] == [[(k, None, 1)] for k in range(3)]
    with pytest.raises(BadData, match="3 items"):
        result.draw()


@pytest.mark.parametrize("model", [tasks.detector(), tasks.segmenter("ARG_MAX")], ids=["objects", "mask"])
def test_labels_that_do_not_fit_are_refused(model):
    with pytest.raises(BadData, match="has 2 labels, which do not fit the model's 3 classes"):
        Predictor(model, labels=["a", "b"])


def test_an_embedding_or_a_reconstruction_is_not_a_list_of_classes():
    pooled, same = Net(), Net()
    axes = pooled.constant(np.int32([1, 2]))
    pooled.outputs = [pooled.op("MEAN", [pooled.input([1, 8, 8, 3]), axes], pooled.tensor([1, 3]))]
    same.outputs = [same.op("TANH", [same.input([1, 3])], same.tensor([1, 3]))]
    for net, given in ((pooled, PHOTO), (same, np.float32([1, 0, 2]))):
        assert not Predictor(write(net))(given).items
        assert Predictor(write(net), top=1)(given).top[0].number == 2
        assert Predictor(write(net), labels=["a", "b", "c"])(given).top[0].label == "c"


@pytest.mark.parametrize("name", ["face_detection_short_range", "movenet_single_pose_lightning_ptq"])
def test_anchors_and_key_points_stay_raw(shared, name):
    result = Predictor(shared / f"models/{name}.tflite")(PHOTO)
    assert result.outputs
    assert not result.items


def test_the_cat_is_found(shared):
    models = shared / "models"
    (best, *_) = Predictor(models / "ssd_mobilenet_v1_quant.tflite")(models / "cat_720p.jpg").objects
    assert best.number == 16
    np.testing.assert_allclose(best.box, (120, 80, 910, 710), atol=25)
    result = Predictor(models / "deeplabv3_mnv2_dm05_pascal_quant.tflite")(models / "cat_720p.jpg")
    assert [share.number for share in result.shares[:2]] == [0, 8]
    assert (result.mask[250, 280], result.mask[50, 50]) == (8, 0)


def test_each_goes_on_after_a_bad_file_and_a_call_raises():
    predictor = Predictor(tasks.detector(), labels=["a", "b", "c"])
    first, bad, last = predictor.each(PHOTO, "absent.png", PHOTO)
    assert first.objects == last.objects == FOUND
    assert isinstance(bad.error, FileNotFoundError)
    with pytest.raises(FileNotFoundError):
        predictor("absent.png")
    with pytest.raises(BadData, match="several runs"):
        predictor(PHOTO, PHOTO)
    with pytest.raises(BadData, match="not int"):
        predictor(7)
