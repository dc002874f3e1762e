"""What each pass does to a small graph, by what it prints."""

import numpy as np
import pytest
from compiler.small import graph_of, steps, text, weights

import nnapy
from nnapy.compiler.ir.expr import FLOAT32, UINT8, accumulator, load
from nnapy.compiler.ir.printing import printed
from nnapy.compiler.ir.steps import Contraction, Loop, Port, Step
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering import lower
from nnapy.compiler.passes import legalising, loops
from nnapy.compiler.passes.planning import LiveRange, plan


@pytest.fixture
def m():
    return nnapy.Model()


def test_a_bias_a_residual_and_an_activation_end_their_product(m):
    x = m.input([4, 6])
    assert steps(m, m.relu(m.add(m.fully_connected(x, weights(6, 6), weights(6)), x))) == text("""
        out0[4×6]: float32 = max((acc + c0[4×6 by 0,1]) + in0[4×6], 0.0)
            acc = Contraction(x=in0[4×6], weights=c1[4×6×6 by 0,1,6])
    """)


def test_a_formula_and_a_transpose_go_into_the_reduction_that_reads_them(m):
    assert steps(m, m.reduce_sum(m.transpose(m.mul(m.input([4, 6]), 2)), axes=[1])) == text("""
        out0[6]: float32 = acc
            acc = Reduction(combine=add, body=in0[6×4 by 1,6] * 2.0, extent=(4,))
    """)


def test_both_arms_of_a_diamond_share_their_source(m):
    y = m.exp(m.input([4, 6]))
    assert (
        steps(m, m.add(m.neg(y), m.abs(y)))
        == "out0[4×6]: float32 = neg(v0) + abs(v0) where v0 = exp(in0[4×6])"
    )


def test_what_is_broadcast_is_not_computed_again(m):
    assert steps(m, m.add(m.input([4, 6]), m.exp(m.input([6])))) == text("""
        t0[6]: float32 = exp(in1[6])
        out0[4×6]: float32 = in0[4×6] + t0[4×6 by 0,1]
    """)


def test_two_cores_stay_apart_and_the_formula_between_joins_the_first(m):
    hidden = m.tanh(m.fully_connected(m.input([4, 6]), weights(5, 6), weights(5)))
    assert steps(m, m.reduce_max(hidden, axes=[1])) == text("""
        t0[4×5]: float32 = tanh(acc + c0[4×5 by 0,1])
            acc = Contraction(x=in0[4×6], weights=c1[4×6×5 by 0,1,6])
        out0[4]: float32 = acc
            acc = Reduction(combine=max, body=t0[4×5], extent=(5,))
    """)


def test_the_parts_of_a_concatenation_are_computed_in_place(m):
    x = m.input([4, 6])
    joined = m.concatenation(m.fully_connected(x, weights(5, 6), weights(5)), m.neg(x), axis=1)
    assert steps(m, m.exp(joined)) == text("""
        t0[4×5 by 11,1]: float32 = acc + c0[4×5 by 0,1]
            acc = Contraction(x=in0[4×6], weights=c1[4×6×5 by 0,1,6])
        t0[4×6 by 11,1 from 5]: float32 = neg(in0[4×6])
        out0[4×11]: float32 = exp(t0[4×11])
    """)


def test_rows_that_a_slice_discards_are_not_computed(m):
    y = m.fully_connected(m.input([8, 6]), weights(5, 6), weights(5))
    assert steps(m, m.strided_slice(y, begin=[1, 0], end=[8, 5], strides=[3, 1])) == text("""
        t0[3×5 by 15,1 from 5]: float32 = acc
            acc = Contraction(x=in0[3×6 by 18,1 from 6], weights=c0[3×6×5 by 0,1,6])
        out0[3×5]: float32 = t0[3×5 by 15,1 from 5] + c1[3×5 by 0,1]
    """)


def test_any_row_may_be_gathered_so_all_are_computed(m):
    y = m.fully_connected(m.input([8, 6]), weights(5, 6), weights(5))
    assert "[8×5]: float32 = acc" in steps(m, m.gather(y, m.input([2], np.int32), axis=0))


def test_a_chain_from_byte_to_byte_is_one_table(m):
    y = m.logistic(
        m.hard_swish(m.input([16], np.int8, scale=0.1), output_scale=0.05),
        output_scale=1 / 256,
        output_zero_point=-128,
    )
    assert steps(m, y) == "out0[16]: int8 = lookup(c0, in0[16])"


def test_a_table_that_only_clamps_is_a_clamp(m):
    assert steps(m, m.relu6(m.input([16], np.int8, scale=0.1))) == "out0[16]: int8 = min(max(in0[16], 0), 60)"


def test_a_short_formula_is_kept_where_tables_are_dear(m):
    y = m.mul(m.input([16], np.int8, scale=0.1), m.constant(np.int8([3]), scale=1), output_scale=0.7)
    assert "lookup" not in steps(m, y, lookup_cost=12)


def test_a_product_becomes_a_reduction_and_keeps_its_formula(m):
    (step,) = lower(graph_of(m, m.fully_connected(m.input([1, 6]), m.input([5, 6]), weights(5)))).steps
    (legal,) = legalising.legalised(step, legalising.contract_by_reduction)
    assert printed(legal) == text("""
        p0[1×5]: float32 = acc + c0[1×5]
            acc = Reduction(combine=add, body=p1[1×5×6 by 0,0,1] * p2[1×5×6], extent=(6,))
    """)


def test_a_depthwise_convolution_becomes_a_reduction_over_windows(m):
    y = m.depthwise_conv_2d(m.input([1, 3, 3, 4]), weights(1, 2, 2, 4), weights(4))
    (step,) = lower(graph_of(m, y)).steps
    (legal,) = legalising.legalised(step, legalising.depthwise_by_reduction)
    assert printed(legal.core.body) == "p0[1×2×2×4×2×2 by 0,12,4,1,12,4] * c0[1×2×2×4×2×2 by 0,0,0,1,8,4]"
    assert printed(legal.result) == "acc + c0[1×2×2×4 by 0,0,0,1]"


def test_zero_points_come_out_of_a_dot_product():
    rng, emit = np.random.default_rng(0), legalising.Emitter()
    x, w = rng.integers(256, size=(3, 7), dtype=UINT8), rng.integers(256, size=(1, 7, 5), dtype=UINT8)
    core = Contraction(View.constant(x), View.constant(w).broadcast((3, 7, 5)), x_zero=9, weights_zero=100)
    step = Step(View.new("int32", (3, 5)), accumulator("int32"), core)
    signed, zero = legalising.signed_bytes(emit, View.constant(w), 100)
    excess = legalising.zero_point_excess(emit, step, signed, zero).array()
    x, w = x.astype(int), w[0].astype(int)
    sums = x @ signed.array()[0] - excess - zero * x.sum(1, keepdims=True)
    np.testing.assert_array_equal(sums, (x - 9) @ (w - 100))


def test_a_loop_within_a_loop_is_unrolled_onto_the_outermost_buffer():
    whole, row, item = View.new(FLOAT32, (2, 3, 4)), *(View.new(FLOAT32, s, True) for s in [(3, 4), (4,)])
    inner = Loop(3, [Step(item, -load(item), None)], (Port(item.buffer, row),), ())
    outer = Loop(2, [inner], (Port(row.buffer, whole.select(slice(None, None, -1))),), ())
    assert printed(outer) == text("""
        loop 2 times, with p0 from t0[2×3×4 by -12,4,1 from 12]:
            loop 3 times, with p1 from p0[3×4]:
                p1[4]: float32 = neg(p1[4])
    """)
    homes = [homes[item.buffer] for _, homes in loops.unrolled(loops.realised([outer], lambda s, _: [s]), {})]
    assert homes == [(whole.buffer, start) for start in (12, 16, 20, 0, 4, 8)]


def test_a_chain_of_temporaries_takes_turns_in_two_places():
    offsets, size = plan({time: LiveRange(100, time, time + 1) for time in range(5)}, alignment=64)
    assert (list(offsets.values()), size) == ([0, 128, 0, 128, 0], 256)


@pytest.mark.parametrize("seed", range(20))
def test_temporaries_that_are_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    lives = {n: LiveRange(int(rng.integers(1, 500)), *sorted(rng.integers(30, size=2))) for n in range(40)}
    offsets, size = plan(lives, alignment=16)
    for time in range(30):
        spans = sorted(
            (offsets[n], offsets[n] + a.nbytes) for n, a in lives.items() if a.first <= time <= a.last
        )
        ends = [end for span in spans for end in span]
        assert ends == sorted(ends) and max(ends, default=0) <= size
    assert not any(offset % 16 for offset in offsets.values())
