"""`nnapy.load`: inputs, signatures, threads, forks and pickles."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support.tflite import models as models
from support.tflite.writer import Net, write

import nnapy
from nnapy.graph import BadData, GraphBuilder, Operand
from nnapy.loading import FORMATS, Declared, EntryPoint, FrontEnd, ProcedureGraph
from nnapy.ops.arithmetic import Add

A, B = np.float32([5, 7]), np.float32([1, 2])


def test_it_describes_itself_and_resizes(monkeypatch):
    compiled = models.count_compilations(monkeypatch)
    net = nnapy.load(models.dense())
    assert [(name, str(x.dtype), x.shape) for name, x in (net.inputs | net.outputs).items()] == [
        ("t0", "float32", (1, 5)),
        ("t2", "float32", (1, 3)),
    ]
    x = models.noise((4, 5))
    np.testing.assert_allclose(net(x), [net(row[None])[0] for row in x], atol=1e-5)
    assert net.compilation((4, 5)).graph.operands[2].shape == (4, 3)
    assert compiled == [[(1, 5)], [(None, 5)], [(4, 5)]]


def test_inputs_by_position_or_name():
    net = nnapy.load(models.sum_and_difference())
    assert (net.signature, list(net.inputs)) == ("both", ["a", "b"])
    for outputs in (net(A, B), net(A, b=B), net(b=B, a=A), net([5, 7], (1.0, 2)), net(A.astype(">f4"), B)):
        assert {name: value.tolist() for name, value in outputs.items()} == {
            "sum": [6, 9],
            "difference": [4, 5],
        }


def test_results_are_not_overwritten_by_later_calls():
    net = nnapy.load(models.triple((2,)))
    assert [result.tolist() for result in (net(A), net(B))] == [[15, 21], [3, 6]]


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ((A,), {}, r"takes the inputs \['a', 'b'\]"),
        ((A, B, B), {}, "got 3 by position"),
        ((A,), {"a": A}, r"\['a'\] by name"),
        ((A, np.float64(B)), {}, "'b' must be float32, not float64"),
        ((A, B[None]), {}, r"'b' has the shape \[1, 2\].*rank"),
        ((A, "text"), {}, "'b' must be float32"),
        ((A, [[1], [1, 2]]), {}, "'b' must be an array of float32"),
        ((A, np.float32([1, 2, 3])), {}, r"'b' has the shape \[3\] where the model declares \[2\]"),
    ],
)
def test_a_bad_call_names_its_input_and_harms_nothing(inputs, named, message):
    net = nnapy.load(models.sum_and_difference())
    with pytest.raises(BadData, match=message):
        net(*inputs, **named)
    assert net(A, B)["sum"].tolist() == [6, 9]


def test_python_numbers_must_fit_an_integer_input():
    net = Net()
    net.outputs = [net.input([1], "int8")]
    identity = nnapy.load(write(net))
    assert identity([127]).tolist() == [127]
    for wrong in ([128], [0.5]):
        with pytest.raises(BadData, match="int8"):
            identity(wrong)


def test_repeated_and_empty_names_stay_apart():
    net = Net()
    net.outputs = [net.input([1], name=name) for name in ("x", "x", "")]
    outputs = nnapy.load(write(net))([1], [2], [3])
    assert {name: value.item() for name, value in outputs.items()} == {"x": 1, "x#1": 2, "#2": 3}


def test_signatures_share_variables_until_a_reset():
    add = nnapy.load(models.accumulator())
    assert add.signatures == ("add", "append")
    assert [net([1]).tolist() for net in (add, add["append"], add)] == [[11], [11, 1], [12, 2]]
    add.reset()
    assert add([1]).tolist() == [11]
    with pytest.raises(BadData, match="no signature 'other'"):
        add["other"]


def test_eight_threads_give_the_serial_results(monkeypatch):
    inputs = [models.noise((1 + number % 3, 64), seed=number) for number in range(400)]
    expected = list(map(nnapy.load(models.dense(64, 64)), inputs))
    compiled = models.count_compilations(monkeypatch)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(nnapy.load(models.dense(64, 64)), inputs))
    assert all(map(np.array_equal, results, expected))
    assert len(compiled) == 2


def test_calls_on_a_stateful_model_are_serialised():
    with ThreadPoolExecutor(8) as pool:
        totals = [total.item() for total in pool.map(nnapy.load(models.accumulator()), [[1]] * 400)]
    assert sorted(totals) == list(range(11, 411))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_a_call_carries_on():
    net = nnapy.load(models.accumulator(), threads=2)
    net([1])
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    with net._model.state_lock():
        child = context.Process(target=lambda: results.put(net([5]).tolist()), daemon=True)
        child.start()
    assert results.get(timeout=60) == [16]
    child.join()
    assert net([1]).tolist() == [12]


def test_a_pickle_holds_the_source_and_the_options(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(models.accumulator())
    net = nnapy.load(path, signature="append", devices=[nnapy.device("nnapi-reference")], allow_fp16=True)
    net([1])
    pickled = pickle.dumps(net)
    path.unlink()
    copy = pickle.loads(pickled)
    assert copy([2]).tolist() == [10, 2]
    assert copy.compilation().graph.relaxed
    assert [partition.device.name for partition in copy.compilation().plan.partitions] == ["nnapi-reference"]


def test_a_process_pool():
    net, inputs = nnapy.load(models.dense()), [models.noise((1, 5), seed=seed) for seed in range(4)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(list(pool.map(net, inputs)), list(map(net, inputs)))


class Doubling(FrontEnd):
    """A format whose tensors' numbers have nothing to do with its graph's operands."""

    def __init__(self, content):
        self.x, self.y = (Declared(n, name, "float32", (2,), (None,)) for n, name in ((70, "x"), (-5, "y")))
        self.entry_points = [EntryPoint("", 0, {"x": self.x}, {"y": self.y})]

    def procedure(self, number):
        builder, tensor = GraphBuilder(), Operand(np.dtype("float32"), None)
        x = builder.add(tensor)
        return ProcedureGraph(
            builder.build([x], [builder.apply(Add(), [x, x], tensor)]), (), [self.x], [self.y]
        )

    def census(self):
        return ["ADD"], ["float32"] * 2


def test_another_format_is_chosen_by_its_magic_bytes(monkeypatch):
    monkeypatch.setitem(FORMATS, ".twice", (0, b"TWICE", f"{__name__}:Doubling"))
    net = nnapy.load(b"TWICE")
    assert (net.outputs["y"].shape, net(A).tolist(), net([1, 2, 3]).tolist()) == ((2,), [10, 14], [2, 4, 6])
    with pytest.raises(BadData, match=r"not a \.tflite or \.twice model"):
        nnapy.load(b"THRICE")
