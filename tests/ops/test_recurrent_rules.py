"""The shape rules of the recurrent records."""

import numpy as np
import pytest
from support.single_op import graph_of, zeros

from nnapy.graph import BadData
from nnapy.ops.evaluate import evaluate
from nnapy.ops.recurrent.lstm import Lstm, SequenceLstm
from nnapy.ops.recurrent.rnn import BidirectionalSequenceRnn, Rnn, SequenceRnn
from nnapy.ops.recurrent.svdf import Svdf


def rnn_inputs(*leading):
    return [zeros(*leading, 3), zeros(4, 3), zeros(4, 4), zeros(4), zeros(2, 4)]


def lstm_inputs(changes):
    inputs = [zeros(2, 3), *[zeros(4, 3)] * 4, *[zeros(4, 4)] * 4, *[None] * 3, *[zeros(4)] * 4, None, None]
    return [
        changes.get(position, operand) for position, operand in enumerate([*inputs, zeros(2, 4), zeros(2, 4)])
    ]


def test_an_empty_sequence_keeps_its_state():
    inputs = [*rnn_inputs(0, 2)[:4], zeros(2, 4).holding(np.ones((2, 4), np.float32))]
    output, state = evaluate(
        graph_of(SequenceRnn(activation="relu", time_major=True), inputs, [zeros()] * 2), []
    )
    assert (output.shape, state.tolist()) == ((0, 2, 4), [[1] * 4] * 2)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (
            Rnn(activation="relu"),
            rnn_inputs(7),
            r"state must have the shape \[batch=7, units=4\], not \[2, 4\]",
        ),
        (Rnn(activation="relu"), rnn_inputs(2)[:4], "there must be 5 inputs, not 4"),
        (Lstm(), lstm_inputs({2: None}), "forget gate's weights must not be omitted"),
        (Lstm(), lstm_inputs({1: None}), "both its weights and its recurrent weights"),
        (Lstm(), lstm_inputs({9: zeros(4)}), "forget gate's peephole weights must not be omitted"),
        (Lstm(), lstm_inputs({17: zeros(4)}), "projection weights must not be omitted"),
        (Lstm(), lstm_inputs({0: zeros(2, 3, dtype="int8", scale=1)}), "weights must be int8"),
        (Lstm(cell_clip=-1), lstm_inputs({}), "clipping thresholds must be positive or zero, not -1"),
        (
            SequenceLstm(time_major=True),
            lstm_inputs({}),
            r"input must have the shape \[steps, batch, features\]",
        ),
        (Svdf(rank=3, activation="none"), rnn_inputs(2), "rank must divide the 4 filters"),
        (Svdf(rank=0, activation="none"), rnn_inputs(2), "rank must be positive"),
        (
            BidirectionalSequenceRnn(activation="relu", time_major=True, merge_outputs=True),
            [*rnn_inputs(5, 2), *rnn_inputs(5, 2)[1:], None, zeros(4, 3), zeros(4, 3)],
            "auxiliary weights need an auxiliary input",
        ),
    ],
)
def test_refusals_name_the_cause(op, inputs, message):
    with pytest.raises(BadData, match=message):
        op.shapes(inputs)
