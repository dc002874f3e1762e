"""The runner itself: that it fails what is wrong, skips what is declined, and reads files as they come."""

import base64
import json
import lzma
import subprocess
import sys

import numpy as np
import pytest

import nnapy
from nnapy.drivers.reference import ReferenceDriver
from nnapy.testing.conformance import MODES, Result, judge, load_cases, run_case


def operand(type, lifetime, values, scale=0.0):
    return {
        "type": type, "dimensions": list(values.shape), "scale": scale, "zero_point": 0, "lifetime": lifetime,
        "channel_quant": None, "ignored": False, "data": base64.b64encode(values.tobytes()).decode(),
    }  # fmt: skip


def relu(expected=(0, 2), name="relu", type="TENSOR_FLOAT32", dtype="float32", scale=0.0, **fields):
    operands = [
        operand(type, "SUBGRAPH_INPUT", np.array([0, 2], dtype), scale),
        operand(type, "SUBGRAPH_OUTPUT", np.array(expected, dtype), scale),
    ]
    operations = [{"type": "RELU", "inputs": [0], "outputs": [1]}]
    return {
        "name": name,
        "main": {"operands": operands, "operations": operations, "input_indexes": [0], "output_indexes": [1]},
        "referenced": [], "relaxed": False, "multinomial_tolerance": 0, "expect_failure": False,
        "min_version": "V1_0",
    } | fields  # fmt: skip


QUANTIZED = {"type": "TENSOR_QUANT8_ASYMM", "dtype": "uint8", "scale": 1.0}


def saved(folder, *cases):
    with lzma.open(folder / "cases.jsonl.xz", "wt") as lines:
        lines.writelines(json.dumps(case) + "\n" for case in cases)
    return folder


def loaded(folder, case):
    return next(load_cases(saved(folder, case)))


@pytest.mark.parametrize(
    ("fields", "actual", "status"),
    [
        ({}, [0.9e-5, 2], "passed"),
        ({}, [1.1e-5, 2], "failed"),
        ({}, [0, np.nan], "failed"),
        ({}, [[0, 2]], "failed"),
        ({"relaxed": True}, [0.004, 2.014], "passed"),
        ({"relaxed": True}, [0, 2.016], "failed"),
        (QUANTIZED, [1, 1], "passed"),
        (QUANTIZED, [255, 2], "failed"),
        (QUANTIZED, [0, 4], "failed"),
        (QUANTIZED | {"name": "mobilenet"}, [0, 5], "passed"),
        ({"expect_failure": True}, [0, 2], "failed"),
    ],
)
def test_the_criteria(tmp_path, fields, actual, status):
    values = np.array(actual, fields.get("dtype", "float32"))
    case = loaded(tmp_path, relu(**fields))
    assert judge(case, lambda: [[Result(values.shape, values.tobytes())]]).status == status


@pytest.mark.parametrize(("error", "status"), [(nnapy.BadData("bad"), "passed"), (KeyError("bug"), "failed")])
def test_an_invalid_case_needs_an_error_of_the_api(tmp_path, error, status):
    def attempt():
        raise error

    assert judge(loaded(tmp_path, relu(expect_failure=True)), attempt).status == status


def test_samples_must_follow_the_distribution(shared):
    case = next(load_cases(shared / "conformance" / "V1_2" / "random_multinomial.jsonl.xz"))
    shape = case.outputs[0].dimensions
    assert (
        "share of class" in judge(case, lambda: [[Result(shape, np.zeros(shape, np.int32).tobytes())]]).reason
    )


@pytest.mark.parametrize("name", MODES)
def test_every_mode_notices_a_wrong_answer(tmp_path, name):
    right, wrong = (loaded(tmp_path, relu(expected, **QUANTIZED)) for expected in ((0, 2), (0, 9)))
    assert MODES[name].applies(right)
    assert run_case(right, ReferenceDriver(), MODES[name]).status == "passed"
    assert "element 1" in run_case(wrong, ReferenceDriver(), MODES[name]).reason


def test_a_declined_case_is_skipped(tmp_path):
    class Idle(ReferenceDriver):
        def supports(self, graph):
            return ["it is resting"] * len(graph.operations)

    status, reason = run_case(loaded(tmp_path, relu()), Idle())
    assert status == "skipped"
    assert "it is resting" in reason


def test_files_as_editors_save_them(tmp_path):
    (tmp_path / "plain.jsonl").write_bytes(b"\xef\xbb\xbf" + json.dumps(relu()).encode() + b"\r\n\r\n")
    (tmp_path / "._plain.jsonl").write_bytes(b"\0\5\x16\7")
    assert [case.name for case in load_cases(tmp_path)] == ["relu"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", b"", "holds no .jsonl.xz"),
        ("a.jsonl.xz", b"not compressed", "a.jsonl.xz cannot be read"),
        ("a.jsonl.xz", lzma.compress(json.dumps(relu()).encode())[:-20], "a.jsonl.xz cannot be read"),
        ("a.jsonl", b"\n{", "a.jsonl, line 2: not a case"),
        ("a.jsonl", b'{"name": "a"}', "'main' is missing"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(nnapy.BadData, match=message):
        list(load_cases(tmp_path))


@pytest.mark.parametrize(
    ("options", "status", "last_line"),
    [
        ([], 1, "1 passed, 1 failed, 0 skipped"),
        (["--mode", "async", "--match", "good"], 0, "1 passed, 0 failed, 0 skipped"),
        (["--mode", "all", "--match", "good"], 0, "6 passed, 0 failed, 0 skipped"),
    ],
)
def test_the_command(tmp_path, options, status, last_line):
    folder = saved(tmp_path, relu(name="good"), relu((1, 1), name="bad"))
    command = [sys.executable, "-m", "nnapy", "conformance", folder, "--device", "nnapi-reference", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, last_line)
    assert ("FAILED bad" in done.stdout) == bool(status)
