"""Recurrent records: their references and their decompositions, against LiteRT over several calls."""

import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from support.single_op import graph_of, zeros
from support.tflite.oracle import OPTIMIZED, assert_agree, runner
from support.tflite.writer import Net, write

from nnapy.graph import GraphBuilder, Operand
from nnapy.ops.composite import Composite
from nnapy.ops.control.scan import Scan
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.ops.recurrent.rnn import SequenceRnn
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

BATCH, STEPS, FEATURES, CELLS, PROJECTED = 2, 3, 5, 8, 6
RELU, TANH = 1, 4
TOLERANCES = {"float": 2e-5, "hybrid": 2e-5, "integer": 0}
LSTM_OPTIONS = {"fused_activation_function": TANH, "cell_clip": 0.9, "proj_clip": 0.7}
LSTM_FEATURES = ("coupled", "peepholes", "projection", "norm")
LSTM_VARIANTS = [
    "-".join(itertools.compress(LSTM_FEATURES, flags)) or "plain"
    for flags in itertools.product([0, 1], repeat=len(LSTM_FEATURES))
]


def decomposed(graph):
    builder = GraphBuilder(graph.operands)
    for operation in graph.operations:
        if isinstance(operation.op, Composite):
            operation.op.decompose(builder, operation.inputs, operation.outputs)
        else:
            builder.operations.append(operation)
    return builder.build(graph.inputs, graph.outputs)


def specialized(content):
    graph, variables = convert(read(content))
    tensors = read(content).subgraphs[0].tensors
    shapes = [tensors[index].shape for index in graph.inputs[: -len(variables)]]
    return specialize(graph, shapes + [variable.initial.shape for variable in variables]), variables


def assert_follows_litert(content, tolerance, calls=3):
    """Compares outputs and states. Integers must be equal."""
    rng = np.random.default_rng(0)
    graph, variables = specialized(content)
    parts = decomposed(graph)
    assert not any(isinstance(operation.op, Composite) for operation in parts.operations)
    oracle = LiteRT(model_content=content, experimental_op_resolver_type=OPTIMIZED)
    run = runner(oracle)
    states = [variable.initial for variable in variables]
    for _ in range(calls):
        inputs = [
            (rng.uniform(-1, 1, x.dims) if x.dtype.kind == "f" else rng.integers(-128, 128, x.dims)).astype(
                x.dtype
            )
            for x in (graph.operands[index] for index in graph.inputs[: -len(states)])
        ]
        expected = run(*inputs) + [oracle.get_tensor(variable.tensor) for variable in variables]
        actual = evaluate(graph, inputs + states)
        assert_agree(actual, expected, tolerance=tolerance)
        assert_agree(evaluate(parts, inputs + states), actual, tolerance=1e-6)
        states = actual[-len(states) :]


class Cells(Net):
    """Makes the seeded tensors of recurrent operators, in one of the forms of TOLERANCES."""

    def __init__(self, form):
        super().__init__()
        self.form, self.rng = form, np.random.default_rng(1)

    def stored(self, dtype, most, scale, *shape):
        return self.constant(self.rng.integers(-most, most, shape).astype(dtype), scale=scale)

    def reals(self, *shape):
        return self.constant(self.rng.uniform(-0.6, 0.6, shape).astype(np.float32))

    def matrix(self, *shape):
        if self.form == "float":
            return self.reals(*shape)
        return self.stored(np.int8, 127, self.rng.uniform(0.002, 0.006), *shape)

    def vector(self, length, otherwise):
        return self.stored(np.int16, 30000, 2e-5, length) if self.form == "integer" else otherwise(length)

    def bias(self, length):
        return self.stored(np.int32, 9000, 1e-5, length) if self.form == "integer" else self.reals(length)

    def activations(self, *shape, dtype="int8", scale=0.0077, zero_point=-3, **fields):
        kind = {"dtype": dtype, "scale": scale, "zero_point": zero_point} if self.form == "integer" else {}
        return self.tensor(shape, **kind, **fields)

    def source(self, *shape):
        self.inputs.append(self.activations(*shape, scale=0.011, zero_point=9))
        return self.inputs[-1]

    def state(self, width, **kind):
        return self.activations(BATCH, width, is_variable=True, **kind)

    def rnn(self, units):
        return [self.matrix(units, FEATURES), self.matrix(units, units), self.reals(units), self.state(units)]

    def gates(self, variant, make, count=4):
        return [-1 if "coupled" in variant else make(), *(make() for _ in range(count - 1))]

    def lstm_weights(self, variant):
        width = width_of(variant)
        recurrent = (CELLS,) if "diagonal" in variant else (CELLS, width)
        peepholes = self.gates(variant, lambda: self.vector(CELLS, self.matrix), 3)
        return [
            *self.gates(variant, lambda: self.matrix(CELLS, FEATURES)),
            *self.gates(variant, lambda: self.matrix(*recurrent)),
            *(peepholes if "peepholes" in variant else [-1] * 3),
            *self.gates(variant, lambda: self.bias(CELLS)),
            *([self.matrix(width, CELLS), self.bias(width)] if "projection" in variant else [-1] * 2),
        ]

    def lstm_states(self, variant, cell_bits=12):
        return [
            self.state(width_of(variant)),
            self.state(CELLS, dtype="int16", scale=2**-cell_bits, zero_point=0),
        ]

    def lstm(self, name, variant, leading, cell_bits=12, **options):
        inputs = [
            self.source(*leading, FEATURES),
            *self.lstm_weights(variant),
            *self.lstm_states(variant, cell_bits),
        ]
        inputs += (
            self.gates(variant, lambda: self.vector(CELLS, self.reals)) if "norm" in variant else [-1] * 4
        )
        if self.form == "integer":
            gates = [self.tensor([0], "int16", scale) for scale in (2e-4, 3e-4, 4e-4, 5e-3)]
            options["intermediates"] = [*gates, self.activations(0)]
        return self.finish(
            name, inputs, [self.activations(*leading, width_of(variant))], **LSTM_OPTIONS, **options
        )

    def finish(self, name, inputs, outputs, **options):
        self.outputs = self.op(name, inputs, outputs, asymmetric_quantize_inputs=True, **options)
        return write(self)


def width_of(variant):
    # LiteRT's integer peepholes cover only as many cells as there are outputs.
    return PROJECTED if "projection" in variant and "peepholes" not in variant else CELLS


def leading_axes(time_major):
    return (STEPS, BATCH) if time_major else (BATCH, STEPS)


@pytest.mark.parametrize("form", TOLERANCES)
@pytest.mark.parametrize("variant", LSTM_VARIANTS)
def test_lstm(form, variant):
    assert_follows_litert(Cells(form).lstm("LSTM", variant, [BATCH]), TOLERANCES[form])


@pytest.mark.parametrize("cell_bits", range(9, 16))
def test_integer_lstm_with_each_scale_of_the_cell_state(cell_bits):
    assert_follows_litert(Cells("integer").lstm("LSTM", "plain", [BATCH], cell_bits), 0)


@pytest.mark.parametrize("form", TOLERANCES)
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("variant", ["plain", "coupled-peepholes-projection"])
def test_sequence_lstm(form, time_major, variant):
    content = Cells(form).lstm(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", variant, leading_axes(time_major), time_major=time_major
    )
    assert_follows_litert(content, TOLERANCES[form], calls=2)


def test_sequence_lstm_with_diagonal_recurrent_weights():
    options = {"time_major": True, "diagonal_recurrent_tensors": True}
    content = Cells("float").lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "diagonal", (STEPS, BATCH), **options)
    assert_follows_litert(content, TOLERANCES["float"])


def test_published_integer_lstm_is_exact(shared):
    graph, variables = specialized(content := (shared / "models/keras_lstm_mnist_ptq.tflite").read_bytes())
    oracle = LiteRT(model_content=content, experimental_op_resolver_type=OPTIMIZED)
    run, states = runner(oracle), [variable.initial for variable in variables]
    for image in np.random.default_rng(0).integers(0, 256, (4, 1, 28, 28), np.uint8):
        expected, (scores, *states) = run(image), evaluate(graph, [image, *states])
        assert_agree([scores], expected)
        assert_agree(states, [oracle.get_tensor(variable.tensor) for variable in variables])


# LiteRT misreads its buffers in a hybrid time-major RNN, a batch-major RNN with parallel linking,
# and a merged batch-major LSTM.
@pytest.mark.parametrize(
    ("cell", "form", "time_major", "merge", "linking"),
    [
        ("RNN", "float", True, False, "none"),
        ("RNN", "float", True, True, "parallel"),
        ("RNN", "float", False, True, "cross"),
        ("RNN", "hybrid", False, False, "cross"),
        ("LSTM", "float", True, True, "none"),
        ("LSTM", "float", False, False, "cross"),
        ("LSTM", "float", False, False, "parallel"),
        ("LSTM", "hybrid", True, True, "cross"),
    ],
)
def test_bidirectional(form, time_major, merge, linking, cell):
    net, leading, variant = Cells(form), leading_axes(time_major), "peepholes"
    x, aux = net.source(*leading, FEATURES), -1 if linking == "none" else net.source(*leading, FEATURES)
    aux_weights = [net.matrix(CELLS, FEATURES) if linking == "cross" else -1 for _ in range(8)]
    options = {"time_major": time_major, "merge_outputs": merge}
    if cell == "RNN":
        inputs = [x, *net.rnn(CELLS), *net.rnn(CELLS), aux, *aux_weights[:2]]
        options["fused_activation_function"] = TANH
    else:
        weights = net.lstm_weights(variant) + net.lstm_weights(variant)
        inputs = [x, *weights, *net.lstm_states(variant), *net.lstm_states(variant), aux, *aux_weights]
        options |= LSTM_OPTIONS
    outputs = [net.tensor([1]) for _ in range(1 if merge else 2)]
    assert_follows_litert(
        net.finish(f"BIDIRECTIONAL_SEQUENCE_{cell}", inputs, outputs, **options), TOLERANCES[form]
    )


@pytest.mark.parametrize("form", ["float", "hybrid"])
@pytest.mark.parametrize("time_major", [None, False, True])
def test_rnn(form, time_major):
    net = Cells(form)
    name, leading, options = "RNN", [BATCH], {}
    if time_major is not None:
        name, leading, options = (
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            leading_axes(time_major),
            {"time_major": time_major},
        )
    inputs = [net.source(*leading, FEATURES), *net.rnn(CELLS)]
    content = net.finish(name, inputs, [net.tensor([1])], fused_activation_function=RELU, **options)
    assert_follows_litert(content, TOLERANCES[form])


@pytest.mark.parametrize("form", TOLERANCES)
@pytest.mark.parametrize(("rank", "memory"), [(1, 4), (2, 3), (2, 1)])
def test_svdf(form, rank, memory):
    net = Cells(form)
    inputs = [
        net.source(BATCH, FEATURES),
        net.matrix(CELLS, FEATURES),
        net.stored(np.int16, 500, 1e-3, CELLS, memory) if form == "integer" else net.matrix(CELLS, memory),
        net.bias(CELLS // rank),
        net.state(CELLS * memory, dtype="int16", scale=3e-4, zero_point=0),
    ]
    content = net.finish("SVDF", inputs, [net.activations(1)], rank=rank, fused_activation_function=RELU)
    assert_follows_litert(content, TOLERANCES[form], calls=6)


def test_a_sequence_is_one_projection_and_one_scan_whatever_its_length():
    def names(steps):
        content = Cells("float").lstm(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", "plain", (steps, BATCH), time_major=True
        )
        return [operation.op.name for operation in decomposed(specialized(content)[0]).operations]

    assert names(3) == names(3000)
    assert (names(3).count("FULLY_CONNECTED"), names(3).count("SCAN")) == (1, 1)


def test_weights_that_are_inputs_enter_the_scan_as_invariants():
    rng = np.random.default_rng(2)
    values = [rng.random(shape, np.float32) for shape in [(5, 2, 3), (4, 3), (4, 4), (4,), (2, 4)]]
    blanks = [Operand(value.dtype, value.shape) for value in values]
    graph = graph_of(SequenceRnn(activation="tanh", time_major=True), blanks, [zeros()] * 2)
    graph = specialize(graph._replace(inputs=tuple(range(5))))
    (loop,) = (operation for operation in decomposed(graph).operations if isinstance(operation.op, Scan))
    assert loop.inputs[2:] == (2,)
    assert_agree(evaluate(decomposed(graph), values), evaluate(graph, values))
