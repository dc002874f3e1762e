"""The arithmetic of the integer LSTM cells: 8-bit activations and weights, a 16-bit cell state."""

import math

import numpy as np

from nnapy.graph import Array, BadData, Operand, Quantization, Shape
from nnapy.ops.arithmetic import Abs, Div, Floor, Maximum, Rsqrt, Sign
from nnapy.ops.base.checks import check_positive
from nnapy.ops.base.rounding import shift_right
from nnapy.ops.base.sizes import INT32, Sizes, quantized
from nnapy.ops.composite import Symbols, required
from nnapy.ops.composite.tracing import Symbol, apply, concatenate, constant
from nnapy.ops.logic import GreaterEqual
from nnapy.ops.recurrent import fixed_point as fixed
from nnapy.ops.recurrent.fixed_point import integers, rescale, saturate, scale_of, zero_point_of
from nnapy.ops.recurrent.lstm_layer import GATES, Kinds, LstmLayer, OneWayCell, clipped
from nnapy.ops.reduction import ReduceMax, ReduceSum

ROW_SUM, ROW_MAX = ReduceSum(axes=(1,), keep_dims=True), ReduceMax(axes=(1,), keep_dims=True)
INT8, UINT8, INT16 = quantized("int8"), quantized("uint8"), quantized("int16")


class FixedPointLstmLayer(LstmLayer):
    """Gates and the cell state are held as int32 numbers within the range of int16."""

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        if self.is_diagonal:
            raise BadData("an integer cell's recurrent weights must have rank 2")
        return super().check(sizes, x)

    def initial_states(self) -> list[Symbol]:
        return [fixed.in_steps(required(self.output_state)), integers(required(self.cell_state))]

    def squash(self, gate: str, total: Symbol) -> Symbol:
        return fixed.tanh(total) if gate == "cell" else fixed.sigmoid(total)

    def as_output(self, stored: Symbol) -> Symbol:
        state = required(self.output_state)
        return stored.cast(state.operand.dtype, Quantization.uniform(1, zero_point_of(state)))

    def stacked_biases(self) -> Symbol:
        return concatenate([integers(bias) for bias in self.of_gates(self.biases)], axis=0)


class IntegerLstmLayer(FixedPointLstmLayer):
    """NNAPI's QUANTIZED_LSTM, which is TFLite's 8x8->16 kernel."""

    kinds = Kinds(INT8, INT16, INT8, INT16, INT32)

    def __init__(self, tensors: Symbols, op: OneWayCell) -> None:
        super().__init__(tensors, op)
        scales = op.gate_scales if self.norms else [fixed.GATE_SCALE] * len(GATES)
        self.gate_scales = {gate: np.float32(scale) for gate, scale in zip(GATES, scales, strict=False)}
        self.hidden = Quantization.uniform(op.hidden_scale, op.hidden_zero_point)

    @property
    def cell_bits(self) -> int:
        """The fraction bits of the cell state."""
        return -round(math.log2(scale_of(required(self.cell_state))))

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        shapes = super().check(sizes, x)
        check_positive("scales of the gates", *(float(self.gate_scales.get(gate, 0)) for gate in self.gates))
        check_positive("scale of the hidden state", self.hidden.scale)
        if not -128 <= self.hidden.zero_point <= 127:
            raise BadData(f"the hidden state's zero point must fit int8, unlike {self.hidden.zero_point}")
        scale = scale_of(required(self.cell_state))
        if not any(math.isclose(scale, 2.0**-bits, rel_tol=1e-3) for bits in range(9, 16)):
            raise BadData(f"the cell state's scale must be a power of two from 2^-15 to 2^-9, not {scale}")
        if any(zero_point_of(each) for each in (*self.weights.values(), *self.recurrent.values())):
            raise BadData("the weights must have a zero point of 0")
        return shapes

    def _ratios(self, weights: dict[str, Symbol], operand: Symbol) -> Array:
        """For each row of the stacked `weights`, what turns its product with `operand` into gate steps."""
        ratios = [scale_of(weights[gate]) * scale_of(operand) / self.gate_scales[gate] for gate in self.gates]
        return np.repeat(ratios, weights["cell"].shape[0])

    def project(self, x: Symbol, aux: Symbol | None) -> Symbol:
        total = fixed.accumulate(x, self.of_gates(self.weights))
        return saturate(
            rescale(total if self.norms else total + self.stacked_biases(), self._ratios(self.weights, x))
        )

    def add_recurrent(self, projected: Symbol, output: Symbol) -> Symbol:
        ratios = self._ratios(self.recurrent, required(self.output_state))
        total = fixed.accumulate(output, self.of_gates(self.recurrent))
        return saturate(projected + integers(rescale(total, ratios)))

    def add_peephole(self, gate: str, total: Symbol, cell: Symbol) -> Symbol:
        weights = self.peepholes[gate]
        ratio = scale_of(weights) * 2.0**-self.cell_bits / self.gate_scales[gate]
        return saturate(total + integers(rescale(cell * integers(weights), ratio)))

    def normalize(self, gate: str, total: Symbol) -> Symbol:
        wide, count = total.cast(np.int64), total.shape[1]
        mean = (wide.apply(ROW_SUM) * 1024).apply(Div(rounding="trunc"), count)
        variance = ((wide * wide).apply(ROW_SUM) * ((1 << 20) // count) - mean * mean) >> 20
        standard = _over_root(wide * 1024 - mean, variance.apply(Maximum(), 1))
        weighted = shift_right(standard * integers(self.norms[gate]) + integers(self.biases[gate]), 10)
        return saturate(rescale(weighted, scale_of(self.norms[gate]) / fixed.GATE_SCALE))

    def next_cell(self, cell: Symbol, forget: Symbol, admit: Symbol | None, candidate: Symbol) -> Symbol:
        admitted = shift_right((admit or fixed.ONE - forget) * candidate, 30 - self.cell_bits)
        bound = int(
            np.minimum(np.float32(self.op.cell_clip) / scale_of(required(self.cell_state)), fixed.ONE)
        )
        return clipped(saturate(shift_right(forget * cell, 15) + admitted), bound)

    def next_output(self, cell: Symbol, gate: Symbol) -> Symbol:
        product = gate * fixed.tanh(cell, 15 - self.cell_bits)
        hidden = saturate(
            rescale(product, np.float32(2.0**-30 / self.hidden.scale)) + self.hidden.zero_point, np.int8
        )
        if not self.projection:
            return self.as_output(hidden)
        total = fixed.accumulate(hidden.cast(np.int8, self.hidden), [self.projection])
        if self.projection_bias:
            total = total + integers(self.projection_bias)
        state = required(self.output_state)
        ratio = scale_of(self.projection) * self.hidden.scale / scale_of(state)
        bound = int(np.minimum(np.float32(self.op.projection_clip) / scale_of(state), 127))
        return self.as_output(clipped(saturate(rescale(total, ratio) + zero_point_of(state), np.int8), bound))


def _over_root(x: Symbol, variance: Symbol) -> Symbol:
    """`x` over the root of `variance`, as int32, rounded twice as `rescale` would.

    The shift of the second rounding grows by one bit for each factor of 4 in the variance from 128.
    """
    bits = np.arange(14)
    thresholds = constant(np.where(bits, 32 << 2 * bits, 0), np.int64)
    reached = apply(GreaterEqual(), [variance, thresholds], np.bool_).cast(np.float32)
    unit = (reached * 2.0**bits).apply(ROW_MAX)
    fine = (x.cast(np.float32) * (variance.cast(np.float32).apply(Rsqrt()) * unit) + 0.5).apply(Floor())
    return integers(fine.apply(Sign()) * (fine.apply(Abs()).apply(Div(), unit) + 0.5).apply(Floor()))


class BasicLstmLayer(FixedPointLstmLayer):
    """NNAPI's QUANTIZED_16BIT_LSTM: activations in [-1, 1), and a cell state in [-16, 16)."""

    kinds = Kinds(UINT8, INT16, UINT8, INT16, INT32)
    ACTIVATIONS, CELL_STATE = Quantization.uniform(2**-7, 128), Quantization.uniform(2**-11)

    def check(self, sizes: Sizes, x: Operand) -> list[Shape]:
        if "input" not in self.weights:
            raise BadData("the input gate's weights must not be omitted")
        shapes = super().check(sizes, x)
        for role, operand, wanted in (
            ("input", x, self.ACTIVATIONS),
            ("output state", required(self.output_state).operand, self.ACTIVATIONS),
            ("cell state", required(self.cell_state).operand, self.CELL_STATE),
        ):
            if operand.quantization != wanted:
                raise BadData(f"the {role} must have scale {wanted.scale} and zero point {wanted.zero_point}")
        matrices = (*self.weights.values(), *self.recurrent.values())
        if len({matrix.operand.quantization for matrix in matrices}) > 1:
            raise BadData("all weights must have the same scale and zero point")
        return shapes

    def project(self, x: Symbol, aux: Symbol | None) -> Symbol:
        return fixed.in_steps(x)

    def add_recurrent(self, projected: Symbol, output: Symbol) -> Symbol:
        # Android puts each gate's recurrent weights first, but the input first in what they multiply.
        weights = [concatenate([self.recurrent[gate], self.weights[gate]], axis=1) for gate in GATES]
        total = fixed.accumulate(concatenate([projected, output], axis=1), weights) + self.stacked_biases()
        return saturate(rescale(total, scale_of(weights[0]) * self.ACTIVATIONS.scale / fixed.GATE_SCALE))

    def next_cell(self, cell: Symbol, forget: Symbol, admit: Symbol | None, candidate: Symbol) -> Symbol:
        return saturate(
            shift_right(fixed.multiply(required(admit), candidate), 4) + fixed.multiply(forget, cell)
        )

    def next_output(self, cell: Symbol, gate: Symbol) -> Symbol:
        hidden = fixed.multiply(gate, fixed.tanh(saturate(cell * 2)))
        return self.as_output(saturate(shift_right(hidden, 8) + 128, np.uint8))
