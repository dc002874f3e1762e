import numpy as np
import pytest
from support.fakes import REFERENCE, Accelerator, fails, floats

from nnapy import Compilation, Model

STEPPED = Accelerator(takes=lambda operation: not any(operation.op.subgraphs()))


def built(function, *shapes, type=np.float32):
    model = Model()
    results = function(model, *(model.input(shape, type) for shape in shapes))
    model.output(*(results if isinstance(results, list) else [results]))
    return model.finish()


def branching(then_model, else_model, condition_shape=(1,)):
    model = Model()
    condition, x = model.input(condition_shape, bool), model.input([1])
    model.output(*model.if_(condition, x, then_graph=then_model, else_graph=else_model))
    return model.finish()


@pytest.mark.parametrize("device", [REFERENCE, STEPPED])
def test_if_takes_the_branch_that_its_condition_names(device):
    compilation = Compilation(branching(built(Model.floor, [1]), built(Model.neg, [1])), device)
    assert [compilation.run([np.array([flag]), floats(1.5)])[0] for flag in (True, False)] == [1, -1.5]


@pytest.mark.parametrize("device", [REFERENCE, STEPPED])
@pytest.mark.parametrize("rounds", [0, 1, 10])
def test_while_carries_state_and_keeps_its_input_only_values(device, rounds):
    condition = built(lambda model, total, i, n: model.less(i, n), [1], [1], [1])
    body = built(lambda model, total, i, n: [model.add(total, i), model.add(i, 1.0)], [1], [1], [1])
    model = built(
        lambda model, *values: model.while_(*values, condition=condition, body=body, count=1), [1], [1], [1]
    )
    start = floats(100)
    (total,) = Compilation(model, device).run([start, floats(0), floats(rounds)])
    assert total == 100 + sum(range(rounds)) and not np.shares_memory(total, start)


def test_subgraphs_must_fit_their_operation():
    floor = built(Model.floor, [1])
    for misuse, message in (
        (lambda: branching(floor, floor, (2,)), "condition"),
        (lambda: branching(floor, built(Model.add, [1], [1])), "must number 1, not 2"),
        (lambda: branching(floor, built(Model.neg, [1], type=np.int32)), "int32"),
        (
            lambda: built(lambda model, x: model.while_(x, condition=floor, body=floor, count=1), [1]),
            "condition",
        ),
    ):
        with fails("BAD_DATA", message):
            misuse()
