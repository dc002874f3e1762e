"""Whatever happens to a model's file, it gives its own answers or a clear error."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from support.tflite import models
from support.tflite.writer import Net, write

import nnapy
from nnapy.cache import DiskCache, digests
from nnapy.drivers.cpu.model import CpuModel, MachineCodeMaker
from nnapy.graph import OpFailed
from nnapy.graph.backing import held, reclaim
from nnapy.hal import pages
from nnapy.loading import front_end_for, source
from nnapy.loading.source import KEPT_BYTES, Source
from nnapy.ops.evaluate import specialize
from nnapy.tflite import Interpreter, OpResolverType

X = models.noise((1, 1024))


def stress(*arguments):
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(nnapy.__file__).parents[1])])
    command = [sys.executable, "-m", "support.stress", *map(str, arguments)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True, timeout=600)


@pytest.fixture
def large_file(tmp_path):
    path = tmp_path / "large.tflite"
    path.write_bytes(models.dense(1024, 300))
    assert path.stat().st_size > KEPT_BYTES
    return path


def test_a_small_file_may_be_overwritten(tmp_path):
    (path := tmp_path / "small.tflite").write_bytes(models.dense())
    interpreter, x = Interpreter(path), models.noise((2, 5))
    path.write_bytes(b"")
    np.testing.assert_array_equal(
        models.run(interpreter, x), models.run(Interpreter(None, models.dense()), x)
    )


def test_a_large_model_may_come_through_a_pipe(large_file):
    with subprocess.Popen(["cat", large_file], stdout=subprocess.PIPE) as writer:
        piped = Interpreter(f"/dev/fd/{writer.stdout.fileno()}")
    x = models.noise((1, 1024))
    np.testing.assert_array_equal(models.run(piped, x), models.run(Interpreter(large_file), x))


def test_an_endless_stream_that_is_no_model_is_refused():
    with pytest.raises(ValueError, match=r"not a \.tflite model"):
        Interpreter("/dev/zero")


def renamed_over(path):
    path.with_suffix(".new").write_bytes(b"")
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize(
    "change", [Path.touch, Path.unlink, renamed_over, lambda path: path.write_bytes(path.read_bytes())]
)
def test_a_change_that_leaves_the_bytes_changes_nothing(large_file, change):
    content, net, interpreter = large_file.read_bytes(), nnapy.load(large_file), Interpreter(large_file)
    expected = nnapy.load(content)
    models.run(interpreter, X)
    change(large_file)
    for x in (X, X.repeat(2, 0)):
        np.testing.assert_array_equal(net(x), expected(x))
    np.testing.assert_array_equal(interpreter.get_tensor(1), Interpreter(None, content).get_tensor(1))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(X), expected(X))


def test_code_from_the_cache_does_not_read_the_file_again(large_file):
    expected, net = nnapy.load(large_file)(X.repeat(2, 0)), nnapy.load(large_file)
    net(X)
    large_file.write_bytes(b"")
    np.testing.assert_array_equal(net(X.repeat(2, 0)), expected)


def test_an_unchanged_file_is_hashed_once(large_file, monkeypatch):
    expected = nnapy.load(large_file)(X)
    monkeypatch.setattr(digests, "array_digest", lambda _: pytest.fail("it was hashed again"))
    np.testing.assert_array_equal(nnapy.load(large_file)(X), expected)


def test_a_read_only_cache_serves_a_copy_of_the_file_without_a_warning(large_file, monkeypatch):
    expected, copy = nnapy.load(large_file)(X), large_file.with_name("copy.tflite")
    copy.write_bytes(large_file.read_bytes())
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.delattr(DiskCache, "store")
    np.testing.assert_array_equal(nnapy.load(copy)(X), expected)


def test_a_file_with_the_same_checksum_stays_out_of_anothers_entry(large_file, tmp_path, monkeypatch):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("xxhash.xxh3_128_digest", lambda _: b"")
    content, net = large_file.read_bytes(), nnapy.load(large_file)
    expected, weights = net(X), Interpreter(None, content).get_tensor(1)
    large_file.write_bytes(content.replace(weights.tobytes(), (-weights).tobytes()))
    net(X.repeat(2, 0))
    np.testing.assert_allclose(nnapy.load(content)(X.repeat(2, 0))[:1], expected, atol=1e-3)
    np.testing.assert_allclose(nnapy.load(large_file)(X), -expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_only_the_pages_that_are_read_are_copied_again(tmp_path, seed):
    rng, page = np.random.default_rng(seed), pages.HUGE_PAGE
    content = np.frombuffer(b"\0\0\0\0TFL3" + rng.bytes(3 * page + seed), np.uint8)
    (path := tmp_path / "noise.tflite").write_bytes(content)
    view = np.asarray(Source(path).content)
    reclaim(view)
    spoiled = rng.integers(len(content))
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), ~content[spoiled], spoiled)
    for _ in range(20):
        start = rng.integers(3) * page + rng.choice([0, 1, page - 1])
        stop = min(start + rng.choice([1, 2, page, 2 * page]), len(content))
        is_lost = start // page <= spoiled // page <= (stop - 1) // page
        with pytest.raises(RuntimeError) if is_lost else nullcontext(), held(view[start:stop]):
            assert np.array_equal(view[start:stop], content[start:stop])
        if rng.random() < 0.3:
            reclaim(view)


def test_a_write_that_is_under_way_is_waited_for(tmp_path, monkeypatch):
    """Only both ends of the file are read, which makes the readings far quicker than the write."""
    size, path = 64 << 20, tmp_path / "written.tflite"
    monkeypatch.setattr(
        source, "_copied", lambda file, *_: [os.pread(file, 1, 0) + os.pread(file, 1, size - 1)] * 2
    )
    path.write_bytes(bytes(size))
    with path.open("r+b", buffering=0) as file:
        (writer := threading.Thread(target=file.write, args=[b"\1" * size])).start()
        while os.pread(file.fileno(), 1, 0) == b"\0":
            pass
        ends = Source(path).content
        writer.join()
    assert ends == b"\1\1"


def test_the_copy_stays_where_a_mapping_cannot_be_shown_twice(large_file, monkeypatch):
    """As under Valgrind."""
    monkeypatch.setattr(pages._libc, "mremap", lambda *_: -1)
    expected, net = nnapy.load(large_file.read_bytes()), nnapy.load(large_file)
    np.testing.assert_array_equal(net(X), expected(X))
    large_file.write_bytes(b"")
    np.testing.assert_array_equal(net(X.repeat(2, 0)), expected(X.repeat(2, 0)))


def test_a_shape_rule_does_not_read_an_overwritten_file(tmp_path):
    net, segments = Net(), np.arange(KEPT_BYTES // 4, dtype=np.int32) // 4096
    x = net.input([len(segments), 1])
    net.outputs = [net.op("SEGMENT_SUM", [x, net.constant(segments)], net.tensor([64, 1]))]
    (path := tmp_path / "segments.tflite").write_bytes(write(net))
    opened = Source(path)
    graph = opened.read(front_end_for).procedure(0).graph
    reclaim(opened.content)
    path.write_bytes(b"")
    with pytest.raises(RuntimeError, match="overwritten"):
        specialize(graph, [(len(segments), 1)])


@pytest.mark.parametrize("spoiled", [lambda size: b"", bytes])
def test_an_overwritten_file_gives_the_old_answer_or_an_error(large_file, spoiled, tmp_path, monkeypatch):
    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "cache"))
    compiled, waiting, net = Interpreter(large_file), Interpreter(large_file), nnapy.load(large_file)
    reference = Interpreter(large_file, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    expected, by_reference = models.run(compiled, X), models.run(reference, X)
    content = large_file.read_bytes()
    large_file.write_bytes(spoiled(len(content)))
    for answer in (models.run(compiled, X), models.run(waiting, X), net.compilation().run([X])):
        np.testing.assert_array_equal(answer, expected)
    np.testing.assert_array_equal(models.run(reference, X), by_reference)
    for call in (
        lambda: compiled.get_tensor(1),
        lambda: net(X.repeat(2, 0)),
        lambda: pickle.dumps(net),
        lambda: nnapy.Compilation(net.compilation().graph, "nnapi-reference"),
    ):
        with pytest.raises(RuntimeError, match="overwritten"):
            call()
    large_file.write_bytes(content)
    np.testing.assert_allclose(net(X.repeat(2, 0))[:1], expected[0], atol=1e-4)


@pytest.mark.falls_back
def test_a_bad_index_does_not_read_an_overwritten_file(tmp_path):
    net, table = Net(), models.noise((1024, 300))
    net.outputs = [net.op("GATHER", [net.constant(table), net.input([2], "int32")], net.tensor([2, 300]))]
    (path := tmp_path / "table.tflite").write_bytes(write(net))
    interpreter, inside, outside = Interpreter(path), np.int32([3, 1000]), np.int32([3, 1024])
    models.run(interpreter, inside)
    path.write_bytes(b"")
    with pytest.raises(RuntimeError, match=r"overwritten|index 1024"):
        models.run(interpreter, outside)
    np.testing.assert_array_equal(models.run(interpreter, inside), [table[inside]])


@pytest.mark.falls_back
def test_a_failed_driver_is_not_replaced_from_an_overwritten_file(large_file, monkeypatch):
    def fail():
        raise OpFailed("out of order")

    monkeypatch.setattr(CpuModel, "bind", lambda *_: fail)
    early, late = nnapy.load(large_file), nnapy.load(large_file)
    expected = early(X)
    large_file.write_bytes(b"")
    np.testing.assert_array_equal(early(X), expected)
    with pytest.raises(RuntimeError, match="overwritten"):
        late(X)


@pytest.mark.parametrize("through_litert", [False, True])
def test_a_model_copied_over_one_that_is_compiling_stays_out_of_its_entry(
    large_file, tmp_path, monkeypatch, through_litert
):
    from ai_edge_litert import interpreter as litert

    monkeypatch.setenv("NNAPY_CACHE_DIR", str(tmp_path / "cache"))
    content, compile_graph = large_file.read_bytes(), MachineCodeMaker.compile
    weights = Interpreter(None, content).get_tensor(1)

    def compile_after_a_write(*arguments):
        with large_file.open("r+b") as file:
            file.write(content.replace(weights.tobytes(), (-weights).tobytes()))
        return compile_graph(*arguments)

    def answer():
        if not through_litert:
            return nnapy.load(large_file)(X)
        delegates = [nnapy.tflite.NnApiDelegate()]
        return models.run(litert.Interpreter(str(large_file), experimental_delegates=delegates), X)[0]

    expected = nnapy.load(content, devices="nnapi-reference")(X)
    monkeypatch.setattr(MachineCodeMaker, "compile", compile_after_a_write)
    np.testing.assert_allclose(answer(), expected, atol=1e-3)
    large_file.write_bytes(content)
    monkeypatch.delattr(MachineCodeMaker, "compile")
    np.testing.assert_allclose(answer(), expected, atol=1e-3)


def test_the_weights_are_held_once(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    (path := tmp_path / "wide.tflite").write_bytes(models.dense(1024, 8192))
    nnapy.load(path)(X)
    before, net = resident(), nnapy.load(path)
    net(X)
    assert resident() - before < 1.3 * path.stat().st_size


def test_changes_at_random_moments(tmp_path):
    stress("files", 40, tmp_path)


def test_no_descriptor_is_held(tmp_path):
    stress("descriptors", 300, tmp_path)


def test_forks_at_random_moments_of_a_cold_load(tmp_path):
    stress("forks", 12, tmp_path)


def test_interrupts_at_random_moments_of_a_cold_load(tmp_path):
    stress("interrupts", 5, tmp_path)


def test_an_interrupt_that_python_discards_is_raised_again(tmp_path):
    stress("discarded_interrupt", 0, tmp_path)
