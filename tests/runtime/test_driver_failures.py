import logging
import threading

import numpy as np
import pytest
from support.fakes import (
    REFERENCE,
    Accelerator,
    Requested,
    answering,
    chain,
    fails,
    floats,
    floor_execution,
    floor_graph,
    named,
    raising,
)

import nnapy
from nnapy import Compilation, Execution, FeatureLevel
from nnapy.drivers.reference import ReferenceModel
from nnapy.hal import Driver, OutputShape, Performance, PreparedModel, Reply, Status, Timing
from nnapy.ops.arithmetic import Floor, Neg
from nnapy.testing import FaultyDriver

OLD, LATER = FeatureLevel.LEVEL_2, FeatureLevel.LEVEL_4
TOO_SMALL = Status.OUTPUT_INSUFFICIENT_SIZE
STATUS_TABLE = [
    (OLD, Reply(Status.DEVICE_UNAVAILABLE), "OP_FAILED"),
    (OLD, Reply(Status.GENERAL_FAILURE), "OP_FAILED"),
    (OLD, Reply(TOO_SMALL), "OP_FAILED"),
    (OLD, Reply(TOO_SMALL, [OutputShape((1,), False)]), "OP_FAILED"),
    (OLD, Reply(Status.INVALID_ARGUMENT), "BAD_DATA"),
    (OLD, Reply(77), "OP_FAILED"),
    (LATER, Reply(Status.DEVICE_UNAVAILABLE), "UNAVAILABLE_DEVICE"),
    (LATER, Reply(Status.GENERAL_FAILURE), "OP_FAILED"),
    (LATER, Reply(TOO_SMALL), "OP_FAILED"),
    (LATER, Reply(Status.INVALID_ARGUMENT), "BAD_DATA"),
    (LATER, Reply(77), "OP_FAILED"),
    *((LATER, Reply(status), status.name) for status in Status if status > Status.INVALID_ARGUMENT),
]


def start_floor(level, answer, mode):
    """Starts FLOOR of [3.14], and gives the event, the output and the count of the driver's calls."""
    source = nnapy.Model()
    source.output(source.floor(source.input([1])))
    traits = {"feature_level": level, "performance": Performance(0.75, 0.75)}
    driver, output = FaultyDriver(Accelerator(), execution=answer, **traits), floats(0)
    compilation = Compilation(source.finish(), [driver, REFERENCE], mode=mode)
    return Execution(compilation, [floats(3.14)], [output]).start(), output, driver.calls


@pytest.mark.parametrize("level", [OLD, LATER])
@pytest.mark.parametrize("mode", [None, "fallback"])
def test_success(level, mode):
    event, output, calls = start_floor(level, Status.NONE, mode)
    event.wait()
    assert output == 3 and calls["execution"] == 1


@pytest.mark.parametrize(("level", "reply", "code"), STATUS_TABLE)
def test_the_status_table(level, reply, code):
    event, _, calls = start_floor(level, reply, None)
    with fails(code, "accelerator"):
        event.wait()
    assert calls["execution"] == 1


@pytest.mark.parametrize(("level", "reply", "code"), STATUS_TABLE)
@pytest.mark.falls_back
def test_every_failure_falls_back(level, reply, code):
    event, output, calls = start_floor(level, reply, "fallback")
    event.wait()
    assert output == 3 and calls["execution"] == 1


@pytest.mark.parametrize("mode", [None, "fallback"])
def test_a_model_output_that_is_too_small_never_falls_back(mode):
    event, _, calls = start_floor(LATER, Reply(TOO_SMALL, [OutputShape((1,), False)]), mode)
    with fails("OUTPUT_INSUFFICIENT_SIZE"):
        event.wait()
    assert calls["execution"] == 1


@pytest.mark.falls_back
def test_the_first_fallback_is_the_compiled_cpu(monkeypatch):
    monkeypatch.delattr(ReferenceModel, "run")
    event, output, _ = start_floor(LATER, Status.GENERAL_FAILURE, "fallback")
    event.wait()
    assert output == 3


def returning(values):
    return type("Returning", (PreparedModel,), {"__init__": lambda *_: None, "run": lambda *_: values})


def starting(start):
    return type("Starting", (ReferenceModel,), {"start": start})


def twice(model, request, notify):
    notify(model.execute(request))
    notify(Reply(Status.NONE))
    return Status.NONE


NONSENSE = [
    (returning([floats(1)]), r"gave float32\[1\] for output 0"),
    (returning([np.zeros(2)]), "gave float64"),
    (returning([]), "0 outputs"),
    (returning(None), "TypeError"),
    (lambda graph: PreparedModel(), "must override run or execute"),
    (raising(KeyError("k")), "KeyError"),
    (raising(nnapy.BadState("mine")), "mine"),
    (raising(nnapy.OutputInsufficientSize("no shapes")), "no shapes"),
    (answering(lambda _: None), "not a Reply"),
    (answering(lambda _: 1 / 0), "ZeroDivisionError"),
    (answering(lambda _: Reply(Status.NONE, [OutputShape((3,))])), r"shape \(3,\)"),
    (answering(lambda _: Reply(Status.NONE, [OutputShape((2, 1))])), "shape"),
    (answering(lambda _: Reply(Status.NONE, [OutputShape(None)])), "shape None"),
    (answering(lambda _: Reply(Status.NONE, [OutputShape((2,))] * 2)), "2 output shapes"),
    (answering(lambda _: Reply(Status.NONE, [OutputShape((2,), False)])), "contradict"),
    (answering(lambda _: Reply(TOO_SMALL, [OutputShape((2,))])), "contradict"),
]
WAYS = [
    lambda execution: execution.compute() or execution.output(0),
    lambda execution: execution.start().wait() or execution.output(0),
    lambda execution: execution.compilation.run([floats(1.5, -2.5)])[0],
    lambda execution: execution.compilation.bind([floats(1.5, -2.5)], [y := floats(0, 0)])() or y,
]


@pytest.mark.parametrize(("model", "message"), NONSENSE)
@pytest.mark.falls_back
def test_nonsense_from_a_run_is_op_failed_or_falls_back(model, message):
    for way in WAYS:
        with fails("OP_FAILED", f"accelerator: .*{message}"):
            way(floor_execution(Accelerator(model=model))[0])
        assert way(floor_execution(Accelerator(model=model), "fallback")[0]).tolist() == [1, -3]


@pytest.mark.parametrize(
    ("start", "code", "message"),
    [
        (twice, "OP_FAILED", "twice"),
        (lambda *_: Status.NONE, "OP_FAILED", "dropped its callback"),
        (lambda *_: None, "OP_FAILED", "not a Status"),
        (lambda *_: Status.DEAD_OBJECT, "DEAD_OBJECT", "launch failed"),
    ],
)
def test_a_start_succeeds_and_a_bad_launch_comes_out_of_wait(start, code, message):
    event = floor_execution(Accelerator(model=starting(start)))[0].start()
    with fails(code, message):
        event.wait()


def test_a_callback_may_come_from_another_thread_but_not_after_the_deadline():
    def later(model, request, notify):
        threading.Timer(0.01, lambda: notify(model.execute(request))).start()
        return Status.NONE

    execution, output = floor_execution(Accelerator(model=starting(later)))
    execution.start().wait()
    assert output.tolist() == [1, -3]
    kept = []
    never = starting(lambda model, request, notify: kept.append(notify) or Status.NONE)
    with pytest.raises(TimeoutError, match="deadline"):
        floor_execution(Accelerator(model=never), timeout=0.05)[0].start().wait()


def test_a_drivers_timing_is_passed_on_if_it_is_possible():
    def timed(timing):
        model = answering(lambda _: Reply(Status.NONE, timing=timing))
        execution, _ = floor_execution(Accelerator(model=model), measure_timing=True)
        execution.compute()
        return [execution.duration(kind) for kind in nnapy.Duration]

    assert timed(Timing(None, 5000)) == [None, 5e-6, None, 5e-6]
    with fails("OP_FAILED", "impossible"):
        timed(Timing(9, 5))


@pytest.mark.parametrize(
    ("stated", "reason"),
    [
        ({"supports": lambda _: [None, None]}, "for 2 operations, not 1"),
        ({"supports": lambda _: [True]}, "neither None nor a reason"),
        ({"supports": lambda _: 1 / 0}, "ZeroDivisionError"),
        ({"performance": Performance(float("nan"), 1)}, "finite"),
        ({"alignment": 48}, "power of two"),
    ],
)
def test_a_driver_whose_support_query_fails_supports_nothing(stated, reason):
    (placement,) = Compilation(floor_graph(), [Accelerator(**stated), REFERENCE]).plan.placements
    assert placement.device == REFERENCE and reason in placement.refusals["accelerator"]
    with fails("BAD_DATA", reason):
        Compilation(floor_graph(), Accelerator(**stated))


def preparing(start_prepare):
    return type("Preparing", (Accelerator,), {"start_prepare": start_prepare})()


def raise_it(error):
    raise error


@pytest.mark.parametrize(
    ("driver", "code"),
    [
        (Accelerator(prepare=lambda *_: 1 / 0), "OP_FAILED"),
        (Accelerator(prepare=lambda *_: "model"), "OP_FAILED"),
        (Accelerator(prepare=lambda *_: raise_it(Status.DEVICE_UNAVAILABLE.error())), "UNAVAILABLE_DEVICE"),
        (preparing(lambda *_: Status.RESOURCE_EXHAUSTED_PERSISTENT), "RESOURCE_EXHAUSTED_PERSISTENT"),
        (preparing(lambda *call: call[-1](nnapy.DeadObject("gone")) or Status.NONE), "DEAD_OBJECT"),
        (preparing(lambda *call: Driver.start_prepare(*call) or Driver.start_prepare(*call)), "OP_FAILED"),
    ],
)
@pytest.mark.falls_back
def test_a_failed_preparation_moves_the_model_to_the_cpu(driver, code):
    with fails(code, "accelerator"):
        Compilation(floor_graph(), driver)
    compilation = Compilation(floor_graph(), driver, mode="fallback")
    assert compilation.run([floats(1.5, 2.5)])[0].tolist() == [1, 2]
    assert "running the whole model on the CPU" in str(compilation.plan)


@pytest.mark.falls_back
def test_where_generated_code_may_not_run_the_warning_says_numpy(monkeypatch, caplog):
    monkeypatch.setattr("nnapy.drivers.cpu.native._libc.mprotect", lambda *_: -1)
    assert Compilation(floor_graph()).run([floats(1.5, 2.5)])[0].tolist() == [1, 2]
    (message,) = caplog.messages
    assert "may not run generated code" in message and "in NumPy" in message


def test_bad_data_in_preparation_never_falls_back():
    with fails("BAD_DATA"):
        Compilation(
            floor_graph(), Accelerator(prepare=lambda *_: raise_it(nnapy.BadData("no"))), mode="fallback"
        )


@pytest.mark.falls_back
def test_a_failed_step_alone_is_run_again_and_logged_once(caplog):
    good, bad = (
        Accelerator("good", named("NEG"), Requested),
        Accelerator("bad", named("FLOOR"), raising(OSError("hot"))),
    )
    compilation = Compilation(chain([Neg(), Floor(), Neg()]), [good, bad], mode="fallback")
    with caplog.at_level(logging.WARNING, "nnapy"):
        for _ in range(3):
            assert compilation.run([floats(1.5, 2.5)])[0].tolist() == [2, 3]
    assert caplog.messages == compilation.plan.fallbacks == ["bad: OSError: hot; running its part on the CPU"]
    assert [len(model.requests) for model in good.prepared] == [3, 3]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.falls_back
def test_if_the_step_fails_on_the_cpu_too_the_whole_model_runs_there(way, monkeypatch):
    monkeypatch.setattr("nnapy.runtime.program.cpu_devices", lambda: [nnapy.device(REFERENCE)])

    class Picky(Floor):
        name = "PICKY"

        def reference(self, inputs, outputs):
            return (
                raise_it(nnapy.BadData("NaN"))
                if np.isnan(inputs[0].data).any()
                else [np.floor(inputs[0].data)]
            )

    liar = Accelerator("liar", named("NEG"), returning([floats(np.nan, np.nan)]))
    compilation = Compilation(chain([Neg(), Picky()]), [liar, REFERENCE], mode="fallback", pinned={0: liar})
    assert way(Execution(compilation, [floats(1.5, -2.5)], [floats(0, 0)])).tolist() == [-2, 2]
    assert "running the whole model on the CPU" in compilation.plan.fallbacks[-1]


@pytest.mark.parametrize("tells_shape", [True, False])
def test_a_temporary_that_is_too_small_is_grown(tells_shape):
    class Terse(Requested):
        def answer(self, request):
            reply = super().answer(request)
            told = tells_shape or reply.status is Status.NONE
            return reply if told else reply._replace(shapes=[OutputShape(None, False)])

    driver, x = Accelerator(takes=named("FLOOR"), model=Terse), np.full(5000, 1.5, np.float32)
    compilation = Compilation(chain([Floor(), Neg()], (None,)), [driver, REFERENCE], pinned={0: driver})
    for _ in range(2):
        assert compilation.run([x])[0].tolist() == [-1] * 5000
    lengths = [request.outputs[0].length for request in driver.prepared[0].requests]
    assert lengths == ([4096, 20000, 20000] if tells_shape else [4096, 8192, 16384, 32768, 32768])


def test_a_temporary_is_not_grown_for_ever():
    model = answering(lambda _: Reply(TOO_SMALL, [OutputShape((2,), False)]))
    with fails("OP_FAILED", "too few"):
        Compilation(floor_graph((None,)), Accelerator(model=model)).run([floats(1, 2)])
