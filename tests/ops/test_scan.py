import numpy as np
import pytest
from support.single_op import graph_of, tensor, zeros

from nnapy.graph import BadData, GraphBuilder, Operand
from nnapy.ops.arithmetic import Add, Mul
from nnapy.ops.control.scan import Scan
from nnapy.ops.evaluate import evaluate


def running_total(reverse=False):
    """total += item × factor, giving the total before each step."""
    builder, scalar = GraphBuilder(), Operand(np.dtype("float32"), ())
    total, item, factor = (builder.add(scalar) for _ in range(3))
    following = builder.apply(Add(), [total, builder.apply(Mul(), [item, factor], scalar)], scalar)
    return Scan(
        body=builder.build([total, item, factor], [following, total]), carried=1, stepped=1, reverse=reverse
    )


@pytest.mark.parametrize(("reverse", "stacked"), [(False, [5, 15, 35]), (True, [55, 35, 5])])
def test_results_are_stacked_in_the_order_of_the_inputs(reverse, stacked):
    graph = graph_of(running_total(reverse), [tensor(5), tensor([1, 2, 3]), tensor(10)], [zeros()] * 2)
    assert [result.tolist() for result in evaluate(graph, [])] == [65, stacked]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([zeros(), zeros(3)], "there must be 3 inputs"),
        ([zeros(), zeros(3, 2), zeros()], r"input 1 must be float32\[3\]"),
        ([zeros(), zeros(3), zeros(dtype="int32")], r"input 2 must be float32\[\]"),
    ],
)
def test_inputs_must_fit_the_body(inputs, message):
    with pytest.raises(BadData, match=message):
        running_total().shapes(inputs)
