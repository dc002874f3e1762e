"""Building, finishing and compiling a chain on the reference driver: 10,000 operations against 1,000."""

import time

import numpy as np

import nnapy
from nnapy import OperandType, OperationCode

SIZES = (1_000, 10_000)
REPEATS = 7
PHASES = ("build", "finish", "compile")


def indexed_chain(length):
    model = nnapy.Model()
    activation = model.add_operand(OperandType.INT32)
    model.set_operand_value(activation, 0)
    first = last = model.add_operand(OperandType.TENSOR_FLOAT32, [4])
    for _ in range(length):
        total = model.add_operand(OperandType.TENSOR_FLOAT32, [4])
        model.add_operation(OperationCode.ADD, [last, first, activation], [total])
        last = total
    model.identify_inputs_and_outputs([first], [last])
    return model


def short_chain(length):
    model = nnapy.Model()
    first = last = model.input([4])
    for _ in range(length):
        last = model.add(last, first)
    model.output(last)
    return model


def seconds(build, length):
    """For each of the phases."""
    marks = [time.perf_counter()]
    model = build(length)
    marks.append(time.perf_counter())
    model.finish()
    marks.append(time.perf_counter())
    compilation = nnapy.Compilation(model, devices=["nnapi-reference"])
    marks.append(time.perf_counter())
    assert compilation.run([np.ones(4, np.float32)])[0][0] == length + 1
    return np.diff(marks)


def main():
    for build in (indexed_chain, short_chain):
        totals = []
        for length in SIZES:
            phases = 1e3 * np.median([seconds(build, length) for _ in range(REPEATS)], axis=0)
            totals.append(phases.sum())
            parts = ", ".join(f"{name} {ms:.1f}" for name, ms in zip(PHASES, phases, strict=True))
            print(f"{build.__name__}, {length:,} operations: {totals[-1]:.1f} ms ({parts})")
        print(f"{build.__name__}, ratio: {totals[1] / totals[0]:.1f} (the aim is at most 12)")


if __name__ == "__main__":
    main()
