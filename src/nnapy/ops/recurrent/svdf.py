"""SVDF: filters over the features, whose recent results are then filtered over time."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import BadData, Inputs, Operand, Shape
from nnapy.ops.attributes import Activation
from nnapy.ops.base.checks import check_positive, fixed_count
from nnapy.ops.base.sizes import FLOATING, INT32, NUMBERS, Sizes, quantized
from nnapy.ops.composite import Composite, Symbols, required
from nnapy.ops.composite.tracing import Symbol, concatenate, constant
from nnapy.ops.nnapi.signature import FLOATS, OUTPUT, Attribute, Data, Signature, X, since
from nnapy.ops.recurrent.fixed_point import accumulate, integers, rescale, saturate, scale_of, zero_point_of
from nnapy.ops.recurrent.layer import ACTIVATION, activate, dense
from nnapy.ops.reduction import ReduceSum

# The element types of the five inputs.
FLOAT_KINDS = (FLOATING, NUMBERS, NUMBERS, FLOATING, FLOATING)
INTEGER_KINDS = (quantized("int8"), quantized("int8"), quantized("int16"), INT32, quantized("int16"))


class Svdf(Composite):
    """x, feature weights, time weights, bias, state -> state, output.

    Each unit sums `rank` filters. As in LiteRT, the integer form applies no activation beyond the
    range of its output.
    """

    name = "SVDF"
    rank: int
    activation: Activation
    # The state holds each filter's results, oldest first. NNAPI drops the oldest after a step and
    # leaves a zero for the next result. TFLite drops it before a step.
    shift_first: bool = False

    nnapi = Signature(
        27,
        [
            X,
            Data("feature_weights"),
            Data("time_weights"),
            Data("bias", optional=True),
            Data("state"),
            Attribute("rank"),
            ACTIVATION,
        ],
        since(1, *FLOATS),
        outputs=[Data("state"), OUTPUT],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        x, feature_weights, time_weights, bias, state = fixed_count(inputs, 5)
        kinds = INTEGER_KINDS if x is not None and x.dtype == np.int8 else FLOAT_KINDS
        sizes = Sizes()
        sizes.match("input", x, "batch", "features", kind=kinds[0])
        sizes.match("feature weights", feature_weights, "filters", "features", kind=kinds[1])
        sizes.match("time weights", time_weights, "filters", "memory", kind=kinds[2])
        sizes.at_least(1, "features", "filters", "memory")
        check_positive("rank", self.rank)
        units, remainder = divmod(sizes["filters"], self.rank)
        if remainder:
            raise BadData(f"the rank must divide the {sizes['filters']} filters, unlike {self.rank}")
        sizes.match_if_given("bias", bias, units, kind=kinds[3])
        state = sizes.match("state", state, "batch", sizes["filters"] * sizes["memory"], kind=kinds[4])
        return [state.dims, (sizes["batch"], units)]

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        x, feature_weights, time_weights, state = (required(inputs[index]) for index in (0, 1, 2, 4))
        bias, output = inputs[3], Symbol(outputs[1])
        if x.operand.dtype.kind == "f":
            history, total = self._filter(dense(x, [feature_weights]), state.real(), time_weights.real())
            return [history, activate(total + bias.real() if bias else total, self.activation)]
        INTEGER_KINDS[0].check("output", output.operand)
        ratio = scale_of(x) * scale_of(feature_weights) / scale_of(state)
        newest = saturate(rescale(accumulate(x, [feature_weights]), ratio))
        history, total = self._filter(newest, integers(state), integers(time_weights))
        ratio = scale_of(state) * scale_of(time_weights) / scale_of(output)
        steps = rescale(total + integers(bias) if bias else total, ratio)
        return [history, saturate(steps + zero_point_of(output), np.int8)]

    def _filter(self, newest: Symbol, state: Symbol, time_weights: Symbol) -> tuple[Symbol, Symbol]:
        """The next state, and each unit's sum over time."""
        (batch, filters), memory = newest.shape, time_weights.shape[1]
        earlier = state.reshape(batch, filters, memory).columns(int(self.shift_first), memory - 1)
        window = concatenate([earlier, newest.reshape(batch, filters, 1)], axis=2)
        by_unit = (window * time_weights).reshape(batch, filters // self.rank, self.rank * memory)
        if not self.shift_first:
            gap = constant(np.zeros((batch, filters, 1)), window.operand.dtype)
            window = concatenate([window.columns(1, memory - 1), gap], axis=2)
        return window.reshape(*state.shape), by_unit.apply(ReduceSum(axes=(2,), keep_dims=False))
