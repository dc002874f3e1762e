"""The same calls on our Interpreter and on LiteRT's give the same values, types and exceptions."""

import traceback

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from support.tflite import models as models
from support.tflite.writer import Net, write

from nnapy import tflite

X = models.noise((1, 8, 8, 3))
PAIR = np.float32([1, 2])


def assert_same(ours, theirs, where):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(theirs, np.ndarray | np.generic):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True, err_msg=where)
    else:
        assert ours == theirs, where


def compare(content, calls, **options):
    """Each call gets the interpreter as `it`."""
    ours, theirs = (module.Interpreter(model_content=content, **options) for module in (tflite, litert))
    for number, call in enumerate(calls):
        try:
            expected = call(theirs)
        except Exception as error:
            if traceback.extract_tb(error.__traceback__)[-1].filename != litert.__file__:
                raise  # A slip in the call itself, which both sides would make.
            with pytest.raises(type(error)):
                call(ours)
        else:
            assert_same(call(ours), expected, f"call {number}")


def test_every_public_name_exists():
    for name in ("Interpreter", "InterpreterWithCustomOps", "Delegate", "SignatureRunner", "OpResolverType"):
        public = {member for member in dir(getattr(litert, name)) if not member.startswith("_")}
        assert public <= set(dir(getattr(tflite, name)))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_content": b""},
        {"model_content": b"not a model"},
        {"model_content": models.triple()[:100]},
        {"model_path": "no such file"},
        {"model_path": "."},
        {"model_path": "a", "model_content": b"b"},
        {"model_content": models.triple(), "num_threads": 0},
        {"model_content": models.triple(), "num_threads": 1.5},
        {"model_content": models.triple(), "experimental_op_resolver_type": 1},
    ],
    ids=lambda arguments: ",".join(arguments),
)
def test_bad_construction(arguments):
    for module in (litert, tflite):
        with pytest.raises(ValueError):
            module.Interpreter(**arguments)


def test_a_damaged_model_gets_litert_s_phrase_and_the_cause():
    with pytest.raises(ValueError, match=r"not a valid Flatbuffer buffer.*begins with b'short'"):
        tflite.Interpreter(model_content=b"short")


def test_before_allocation():
    compare(
        models.dense(),
        [
            lambda it: it.get_tensor_details(),
            lambda it: it.get_tensor_details(1),
            lambda it: it._get_ops_details(),
            lambda it: (it.num_subgraphs(), it.get_signature_list(), it.reset_all_variables()),
            lambda it: it.get_signature_runner(),
            lambda it: it.set_tensor(0, np.ones((1, 5), np.float32)),
            lambda it: it.get_tensor(0),
            lambda it: it.get_tensor(1),
            lambda it: it.tensor(0)(),
            lambda it: it.invoke(),
            lambda it: it.resize_tensor_input(1, [7]),
        ],
    )


def test_setting_and_getting():
    wrong = (X.astype(np.float64), X.tolist(), X[0], X[:, :4], X[..., :1], None, "text")
    fine = (X, X[:, ::-1], np.asfortranarray(X), list(X), np.broadcast_to(X[0, 0], X.shape))
    compare(
        models.triple(),
        [
            lambda it: it.allocate_tensors(),
            *(lambda it, value=value: it.set_tensor(0, value) for value in wrong),
            *(lambda it, index=index: it.set_tensor(index, X) for index in (-1, 1, 9, "a", np.int64(0))),
            *(lambda it, index=index: it.get_tensor(index) for index in (-1, 1, 9, "a", np.int32(0))),
            lambda it: it.get_tensor(0, 1),
            lambda it: it.tensor(9)(),
            *(lambda it, v=v: (it.set_tensor(0, v), it.invoke(), it.get_tensor(2)) for v in fine),
            lambda it: (it.allocate_tensors(), it.get_tensor(0), it.tensor(2)().copy()),
        ],
    )


def test_resizing():
    def details(it):
        return it.get_input_details(), it.get_output_details()

    shapes = ((3, 8, 8, 3), (0, 8, 8, 3), (5,), (1, 8, 8, 3))
    compare(
        models.triple(),
        [
            lambda it: models.run(it, X),
            lambda it: (it.resize_tensor_input(0, X.shape), it.invoke()),
            lambda it: it.resize_tensor_input(9, [1]),
            lambda it: it.resize_tensor_input(0, [[1]]),
            lambda it: it.resize_tensor_input(0, [1, 9, 8, 3], strict=True),
            lambda it: it.resize_tensor_input(0, [8, 8, 3], strict=True),
            lambda it: (it.resize_tensor_input(0, [2, 8, 8, 3], strict=True), details(it)),
            lambda it: it.invoke(),
            lambda it: it.get_tensor(0),
            lambda it: (it.allocate_tensors(), details(it)),
            *(lambda it, shape=shape: (models.run(it, models.noise(shape)), details(it)) for shape in shapes),
            lambda it: it.resize_tensor_input(0, [-1, 8, 8, 3]),
        ],
    )


def test_a_shape_that_cannot_run_and_recovery():
    calls = [lambda it, n=n: models.run(it, PAIR, models.noise(n)) for n in (2, 3, 1)]
    compare(
        models.sum_and_difference(), calls, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )


def test_scalars():
    compare(models.triple(()), [lambda it: models.run(it, np.float32(2)), lambda it: it.tensor(2)()])


def test_a_held_view_stops_what_could_move_it():
    def holding(action):
        def call(it):
            part = it.tensor(0)()[0, 1:]
            return action(it), part.shape

        return call

    def write_through_the_view(it):
        it.tensor(0)()[...] = X
        it.invoke()
        return it.get_tensor(2)

    for action in (lambda it: it.invoke(), lambda it: it.resize_tensor_input(0, [1]), lambda it: None):
        compare(models.triple(), [lambda it: it.allocate_tensors(), write_through_the_view, holding(action)])


def test_shapes_that_depend_on_data():
    inputs = ([1, -1, 2, -2, 3, -3], [0] * 6, [1] * 6, [0, 0, 0, 0, 0, 1])
    calls = [lambda it, x=x: (models.run(it, np.float32(x)), it.get_output_details()) for x in inputs]
    compare(models.positives(), calls)


@pytest.mark.filterwarnings("ignore:Warning. Enabling")
def test_preserved_tensors():
    calls = [lambda it: models.run(it, X), lambda it: [it.get_tensor(index) for index in range(3)]]
    compare(models.triple(), calls, experimental_preserve_all_tensors=True)


def test_variable_tensors():
    def step(it):
        return models.run(it, np.float32([[1, 2, 3]])), it.get_tensor(1)

    def two_at_once(it):
        it.resize_tensor_input(1, [2, 4])
        return models.run(it, models.noise((2, 3))), it.get_tensor(1)

    compare(
        models.recurrent(),
        [
            *(step, step, lambda it: it.reset_all_variables(), step),
            *(lambda it: it.set_tensor(1, np.float32([[1, 0, -1, 2]])), step, step),
            *(two_at_once, two_at_once),
        ],
    )


def test_signatures():
    compare(
        models.sum_and_difference(),
        [
            lambda it: (it.get_signature_list(), it._get_full_signature_list()),
            lambda it: it.get_signature_runner("neither"),
            lambda it: it.get_signature_runner()(a=PAIR, b=2 * PAIR),
            lambda it: it.get_signature_runner("both")(b=np.ones((3, 1), np.float32), a=PAIR),
            lambda it: it.get_signature_runner().get_input_details(),
            lambda it: it.get_signature_runner().get_output_details(),
            lambda it: it.get_output_details(),
            lambda it: it.get_signature_runner()(a=PAIR),
            lambda it: it.get_signature_runner()(a=PAIR, c=PAIR),
            lambda it: it.get_signature_runner()(a=PAIR, b=[1.0, 2.0]),
            lambda it: it.get_signature_runner()(a=PAIR, b=np.ones(2)),
        ],
    )


def test_published_signatures(shared):
    calls = [
        lambda it, key=key, n=n: it.get_signature_runner(key)(x=models.noise(n))
        for n in (3, 1)
        for key in ("add", "sub")
    ]
    content = (shared / "models/multi_signatures.tflite").read_bytes()
    compare(content, [*calls, lambda it: it.get_tensor(2, 1), lambda it: it.get_signature_list()])


@pytest.mark.parametrize("compress", [False, True])
def test_details_of_the_published_models(shared, compress):
    def everything(it):
        return [it.get_tensor_details(n) for n in range(it.num_subgraphs())], it._get_ops_details()

    names = [
        "mlperf_tiny_kws_int8",
        "micro_wake_word_okay_nabu",
        "keras_lstm_mnist_ptq",
        "seanet_conv13_int16",
    ]
    for name in names + ["face_detection_full_range_sparse", "mobilenet_v1_0.25_128_quant"] * (not compress):
        content = (shared / f"models/{name}.tflite").read_bytes()
        compare(content, [everything], experimental_compress_quantization_zero_points=compress)


def test_a_model_with_an_unknown_custom_operator_is_described_until_it_is_allocated():
    net = Net()
    net.outputs = [net.op("Unknown", [net.input([2]), net.constant(PAIR)], net.tensor([2]), custom=b"")]
    compare(
        write(net),
        [
            lambda it: (it.get_input_details(), it.get_tensor(1), it._get_op_details(0), it._safe_to_run()),
            lambda it: it._get_op_details(1),
            lambda it: it.reset_all_variables(),
            lambda it: it.set_tensor(0, PAIR),
            lambda it: it.invoke(),
            lambda it: it.allocate_tensors(),
        ],
    )


def test_the_other_spellings():
    from nnapy.tflite.interpreter import Delegate, load_delegate

    assert tflite.experimental.OpResolverType is tflite.OpResolverType
    for make in (tflite.experimental.load_delegate, load_delegate, Delegate):
        delegate = make("libnnapi_delegate.so", {"accelerator_name": "nnapy-cpu"})
        assert isinstance(delegate, tflite.Delegate)
        interpreter = tflite.Interpreter(model_content=models.triple(), experimental_delegates=[delegate])
        np.testing.assert_allclose(models.run(interpreter, X)[0], 3 * X, rtol=1e-6)


def test_registerers_are_looked_up_but_not_called():
    registerers = ["pywrap_genai_ops.GenAIOpsRegisterer", "abort", pytest.fail]
    interpreter = tflite.InterpreterWithCustomOps(registerers, model_content=models.triple())
    np.testing.assert_allclose(models.run(interpreter, X)[0], 3 * X, rtol=1e-6)
    for module in (litert, tflite):
        with pytest.raises(ValueError, match="Looking up symbol 'Absent' failed"):
            module.InterpreterWithCustomOps(["Absent"], model_content=models.triple())
