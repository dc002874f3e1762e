"""Ways of dividing the work that random cases reach only now and then, each shown to be in use."""

import pytest
from cpu.chains import inverted_residual, padded_downsample
from cpu.families import weighted
from cpu.harness import ALL_TARGETS, assert_same_bytes, checked
from cpu.sketch import Sketch

from nnapy.compiler.lowering import lower
from nnapy.drivers.cpu.codegen.kernels.choose import jobs_of
from nnapy.drivers.cpu.codegen.schedule.calls import Call, Slide, schedule
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import Processor
from nnapy.ops.convolution import Conv2D
from nnapy.ops.linear import FullyConnected

pytestmark = [
    pytest.mark.parametrize("target", ALL_TARGETS),
    pytest.mark.parametrize("form", ["float32", "int8"]),
]


def calls(s, processor):
    target = TARGETS[processor.target]
    steps = lower(s.graph(), target.byte_type, target.lookup_cost).steps
    jobs = [job for step in steps for job in jobs_of(step, processor)]
    return [call for stage in schedule(jobs, processor, is_cold=False) for task in stage for call in task]


def test_bands_slide_through_a_small_cache(form, target):
    s = Sketch(5, form)
    s.tolerance = 1e-4
    s.expect_same_bytes()
    padded_downsample(s, inverted_residual(s, s.tensor((1, 301, 23, 8))))
    alone = Processor(target, second_cache=256 << 10)
    assert any(isinstance(call, Slide) for call in calls(s, alone))
    assert_same_bytes(checked(s, alone._replace(threads=3)), checked(s, alone))


def test_threads_share_the_columns_of_a_single_row(form, target):
    s = Sketch(0, form)
    weighted(s, FullyConnected(), s.tensor((1, 1100)), (1001, 1100), run_time=0)
    shared = Processor(target, threads=3)
    assert len({call.columns for call in calls(s, shared) if call.job.name == "contraction"}) == 3
    assert_same_bytes(checked(s, shared), checked(s, Processor(target)))


def test_threads_share_the_rows_of_an_image(form, target):
    s = Sketch(0, form)
    weighted(s, Conv2D(padding="same", stride=(2, 2)), s.tensor((1, 93, 61, 17)), (15, 3, 3, 17), run_time=0)
    shared = Processor(target, threads=5)
    rows = {
        call.rows for call in calls(s, shared) if isinstance(call, Call) and call.job.name == "contraction"
    }
    assert len(rows) == 5
    assert_same_bytes(checked(s, shared), checked(s, Processor(target)))
