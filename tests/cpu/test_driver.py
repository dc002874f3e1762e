"""What the driver does around its kernels: failures, deadlines, names and the cache."""

import time
import weakref

import numpy as np
import pytest
from cpu.chains import chain, inverted_residual
from cpu.guarded import run_natively
from cpu.harness import assert_same_bytes
from cpu.sketch import Sketch

import nnapy
from nnapy.drivers.cpu import CpuDriver
from nnapy.drivers.cpu.codegen import assemble
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.graph import BadData
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.hal import PrepareOptions
from nnapy.ops import indexing

NAMES = ("</script><b>x", 'a"; ret void', "}\ndefine void @injected() {", "nul\0", "%s {0} \\22 é")
LOOKUPS = {
    "gather": lambda s, table, indexes: s.apply(indexing.Gather(axis=0), table, indexes),
    "gather nd": lambda s, table, indexes: s.apply(indexing.GatherNd(), table, indexes),
    "embedding": lambda s, table, indexes: s.apply(indexing.EmbeddingLookup(), indexes, table),
}


def prepared(s, **options):
    return CpuDriver().prepare(s.graph(), PrepareOptions(**options))


def network():
    s = Sketch(1, "float32")
    inverted_residual(s, s.tensor((1, 24, 24, 8)))
    return s


def lookup(kind, dtype="int32"):
    s = Sketch(0, "float32")
    indexes = (np.arange(37, dtype=dtype) % 10).reshape((-1, 1) if kind == "gather nd" else -1)
    LOOKUPS[kind](s, s.tensor((10, 3)), s.plain(indexes))
    return s


@pytest.mark.parametrize("kind", LOOKUPS)
@pytest.mark.parametrize("index", [10, -11, 2**31 - 1])
def test_a_bad_index_is_named_and_the_next_run_is_right(kind, index):
    s = lookup(kind)
    model, (table, indexes) = prepared(s), s.arguments()
    bad = indexes.copy()
    bad[-1] = index
    with pytest.raises(BadData, match=str(index)):
        model.run([table, bad])
    s.check(model.run([table, indexes]))

    outputs = [np.empty((37, 3), np.float32)]
    bound = model.bind([table, bad], outputs)
    with pytest.raises(BadData, match=str(index)):
        bound()
    bad[...] = indexes
    bound()
    s.check(outputs)


@pytest.mark.parametrize("device", ["nnapy-cpu", "nnapi-reference", None])
def test_the_first_bad_index_of_the_first_operation_is_named_and_nothing_runs_again(device):
    model = nnapy.Model()
    x, first, second = model.input([4]), model.input([40_000], np.int32), model.input([3], np.int32)
    picked = model.gather(model.gather(model.neg(x), first, axis=0), second, axis=0)
    model.output(*(model.topk_v2(picked, k=1) if device is None else [picked]))
    indexes = np.zeros(40_000, np.int32)
    indexes[[30_000, 35_000]] = 4, -1
    compilation = nnapy.Compilation(model.finish(), device and [device], threads=2)
    with pytest.raises(BadData, match=r"operation 1 \(GATHER\): index 4 is outside an axis of length 4$"):
        compilation.run([np.zeros(4, np.float32), indexes, np.int32([0, -7, 0])])


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("kind", ["gather", "gather nd"])
def test_generated_code_notices_a_bad_index_in_any_lane_without_following_it(kind, target):
    s = lookup(kind, "int64")
    image, (table, indexes) = assemble.compile_image(s.graph(), Processor(target)), s.arguments()
    for place in range(len(indexes)):
        bad = indexes.copy()
        bad[place] = (10, -11, 2**32, -(2**63))[place % 4]
        with pytest.raises(BadData, match=f"index {bad[place].flat[0]} "):
            run_natively(image, s.graph(), [table, bad], at_end=place % 2 == 0)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_deadline_binds_only_its_own_run(threads):
    s = network()
    model = prepared(s, threads=threads)
    with pytest.raises(MissedDeadlineTransient):
        model.run(s.arguments(), deadline=time.monotonic_ns() - 1)
    s.check(model.run(s.arguments()))
    s.check(model.run(s.arguments(), deadline=time.monotonic_ns() + 3600 * 10**9))


def test_a_bound_run_keeps_its_arrays_alive():
    s = lookup("gather")
    inputs, output = [array.copy() for array in s.arguments()], np.empty((37, 3), np.float32)
    bound, held = prepared(s).bind(inputs, [output]), list(map(weakref.ref, [*inputs, output]))
    del inputs, output
    assert all(array() is not None for array in held)
    bound()
    s.check([held[-1]()])


def test_arguments_need_no_alignment():
    s = network()

    def shifted(array):
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    s.check(prepared(s).run([shifted(array) for array in s.arguments()]))


@pytest.mark.parametrize("name", NAMES)
def test_names_never_reach_the_generated_code(name):
    s = Sketch(3, "int8")
    chain(s)
    graph, processor = s.graph(), Processor(runnable_targets()[0])
    named = graph._replace(operands=tuple(operand._replace(name=name) for operand in graph.operands))
    assert (
        assemble.generate(named, processor).module.text() == assemble.generate(graph, processor).module.text()
    )


def test_each_target_has_a_cache_entry_of_its_own(tmp_path, monkeypatch):
    s, compiled, compile_image = network(), [], assemble.compile_image

    def spy(graph, processor):
        compiled.append(processor.target)
        return compile_image(graph, processor)

    def results(target):
        monkeypatch.setenv("NNAPY_TARGET", target)
        return prepared(s, cache_dir=tmp_path / "cache").run(s.arguments())

    monkeypatch.setattr(assemble, "compile_image", spy)
    for target, fresh in [(target, results(target)) for target in runnable_targets()]:
        s.check(fresh)
        assert_same_bytes(results(target), fresh)
    assert compiled == runnable_targets()
