"""No entry changes a value in converting it, except to round a float."""

import numpy as np
import pytest
from support.tflite.writer import Net, write

import nnapy
from nnapy.tflite import register_custom_op


def by_execution(value, dtype):
    model = nnapy.Model()
    model.output(model.cast(model.input([2], dtype), output_type=dtype))
    output = np.zeros(2, dtype)
    nnapy.Execution(nnapy.Compilation(model.finish(), ["nnapi-reference"]), [value], [output]).compute()
    return output


def by_load(value, dtype):
    net = Net()
    net.outputs = [net.op("CAST", [net.input([2], dtype)], net.tensor([2], dtype))]
    return nnapy.load(write(net), devices=["nnapi-reference"])(value)


def by_constant(value, dtype):
    return nnapy.Model().constant(value, dtype).operand.value


ENTRIES = pytest.mark.parametrize("entry", [by_execution, by_load, by_constant])


@ENTRIES
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1.9, -2.7], np.int32),
        ([np.int64(1 << 32), np.int64(1)], np.int32),
        (["1", "2"], np.int32),
        ([0.5, 0], np.bool_),
        ([2, 0], np.bool_),
        ([1e300, 0], np.float32),
        ([70000, 0], np.float16),
        ([None, 0], np.float32),
    ],
)
def test_a_value_that_would_change_is_refused(entry, value, dtype):
    with pytest.raises(nnapy.BadData):
        entry(value, dtype)


@ENTRIES
@pytest.mark.parametrize(
    ("value", "dtype"),
    [([1, -2], np.int32), ([1, 0], np.bool_), ([0.1, np.inf], np.float32), ([1, 2], np.float16)],
)
def test_a_value_that_fits_is_converted(entry, value, dtype):
    np.testing.assert_array_equal(entry(value, dtype), np.array(value, dtype), strict=True)


def test_a_custom_operator_cannot_lose_a_fraction():
    register_custom_op("HalfOfIntegers", lambda x: x / 2)
    net = Net()
    net.outputs = [net.op("HalfOfIntegers", [net.input([2], "int32")], net.tensor([2], "int32"), custom=b"")]
    half = nnapy.load(write(net))
    assert half([2, 4]).tolist() == [1, 2]
    with pytest.raises(nnapy.Error, match=r"gave 1\.5"):
        half([2, 3])
