"""Of the irregular operations, those made of ordinary steps run on the GPU, and the rest are declined."""

import pytest
from cpu.irregular import DRAWS
from cpu.sketch import Sketch
from cpu.test_irregular import SPOILS, check, check_complaints
from support.single_op import graph_of

from nnapy.runtime import Compilation

WITH_SHADERS = ("region", "keypoint", "box_transform", "reversal")


@pytest.mark.parametrize("name", DRAWS)
def test_an_operation_is_right_or_declined_for_a_reason(name, gpu):
    def execute(graph, inputs):
        return list(Compilation(graph, [gpu]).run(inputs))

    op, inputs, likes = DRAWS[name](Sketch(0, "float32"))
    if op.sequential:
        assert all(gpu.supports(graph_of(op, inputs, likes)))
    else:
        for seed in range(4):
            check(name, "gpu", seed, execute)


@pytest.mark.parametrize(("name", "place", "values"), [each for each in SPOILS if each[0] in WITH_SHADERS])
def test_a_bad_value_gets_the_error_of_the_reference(name, place, values, gpu):
    check_complaints(name, place, values, gpu)
