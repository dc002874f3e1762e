"""Mutates small models, and checks that each one runs or raises a clear error: no crash and no hang.

    PYTHONPATH=tests python -m support.tflite.fuzz --count 20000
    PYTHONPATH=tests python -m support.tflite.fuzz --first 1234 --count 1 --save mutant.tflite

Mutant N is always the same file. The process caps its own memory, and each mutant's time.
"""

import argparse
import collections
import faulthandler
import math
import resource
import sys
import traceback
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as fb
from support.tflite import programs as programs
from support.tflite.cases import CASES
from support.tflite.forms import build
from support.tflite.writer import Net, make, pack, sparse, write

from nnapy.graph import Error
from nnapy.tflite import Interpreter
from nnapy.tflite.file.schema import BUILTINS, TENSOR_TYPES

MEMORY_BYTES = 3 << 30
SECONDS = 60
# A mutant whose tensors are larger is a valid model that is merely slow, so it is only loaded.
LARGEST_RUN = 1 << 16
NUMBERS = np.int32(
    [0, 1, 2, 3, 4, 5, 8, -1, -2, 127, 255, 1 << 16, 1 << 30, (1 << 31) - 1, -(1 << 31), 0x7FC00000]
)


def originals():
    """Each file, with inputs on which it runs."""
    files = []
    for case in CASES:
        for form in case.forms[:2]:
            net, inputs = build(case, form)
            files.append((write(net), inputs))
    net = Net()
    net.outputs = [
        net.op("DENSIFY", [net.constant(**sparse(np.eye(4, dtype=np.float32), (2, 2)))], net.tensor())
    ]
    larger = [
        [net], programs.branches(), programs.composite(), programs.accumulator(), programs.unpooling(),
        programs.transpose_bias(), programs.detection(), programs.counted(programs.scaled, 3),
        programs.initialized(programs.counted(programs.accumulated)),
    ]  # fmt: skip
    return files + 6 * [
        (write(*nets, signatures={"run": (0, {}, {"y": nets[0].outputs[0]})}), []) for nets in larger
    ]


def mutated(content, rng):
    kind = rng.random()
    if kind < 0.05:
        return content[: rng.integers(len(content))]
    return with_other_bytes(content, rng) if kind < 0.5 else with_other_fields(content, rng)


def with_other_fields(content, rng):
    """A well-formed flatbuffer that says something else, so that the checks behind the reader are reached."""

    def pick(items):
        return items[rng.integers(len(items))]

    def altered(values, choices):
        values = list(() if values is None else values)
        position = rng.integers(len(values) + 1)
        values[position : position + pick([0, 1, 1, 1])] = [pick(choices)] * pick([0, 1, 1, 1])
        return values

    made = fb.ModelT.InitFromPackedBuf(content)
    for _ in range(pick([1, 1, 2, 3])):
        subgraph = pick(made.subgraphs)
        tensor, operator = pick(subgraph.tensors), pick(subgraph.operators)
        options, buffer = operator.builtinOptions, made.buffers[tensor.buffer]
        match rng.integers(8):
            case 0 | 1:
                tensor.shape = altered(tensor.shape, NUMBERS[NUMBERS >= 0].tolist())
            case 2:
                old, new = tensor.type, pick(range(len(TENSOR_TYPES)))
                for other in pick([[tensor], subgraph.tensors]):
                    other.type = new if other.type == old else other.type
            case 3:
                scales = [pick([0, 1e-45, 1e-9, 0.5, 3e38])] * pick([1, 1, 2, 3, 5])
                tensor.quantization = make(
                    "QuantizationParameters", scale=scales, quantized_dimension=pick(range(4))
                )
            case 4:
                side = pick(["inputs", "inputs", "outputs"])
                setattr(operator, side, altered(getattr(operator, side), range(-1, len(subgraph.tensors))))
            case 5 if options is not None:
                field = pick(list(vars(options)))
                if isinstance(getattr(options, field), int | float):
                    setattr(options, field, pick(NUMBERS).item())
            case 6:
                code = made.operatorCodes[operator.opcodeIndex]
                code.deprecatedBuiltinCode, code.builtinCode = 0, pick(range(len(BUILTINS)))
            case _ if buffer.data is not None:
                buffer.data = np.resize(buffer.data, 4 * -(-len(buffer.data) // 4))
                buffer.data.view(np.int32)[rng.integers(len(buffer.data) // 4)] = pick(NUMBERS)
    try:
        return pack(made)
    except TypeError:  # The number does not fit the option's type.
        return with_other_bytes(content, rng)


def with_other_bytes(content, rng):
    data = np.frombuffer(content, np.uint8).copy()
    words = data.view(np.int32)
    # Small words are indexes, lengths, codes and parameters: changing them gets past the reader.
    small = np.flatnonzero((words >= -3) & (words < 16))
    for _ in range(rng.choice([1, 1, 2, 4])):
        match rng.integers(5):
            case 0:
                data[rng.integers(len(data))] = rng.integers(256)
            case 1:
                data[rng.integers(len(data))] ^= 1 << rng.integers(8)
            case 2:
                words[rng.integers(len(words))] = rng.choice(NUMBERS)
            case 3:
                words[rng.choice(small)] = rng.choice(NUMBERS)
            case _:
                words[rng.choice(small)] ^= rng.integers(1, 8)
    return data.tobytes()


def exercise(content, inputs):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    if any(math.prod(map(int, detail["shape"])) > LARGEST_RUN for detail in interpreter.get_tensor_details()):
        return "loaded"
    for position, detail in enumerate(interpreter.get_input_details()):
        values = inputs[position] if position < len(inputs) else 1
        interpreter.set_tensor(detail["index"], np.resize(values, detail["shape"]).astype(detail["dtype"]))
    interpreter.invoke()
    for detail in interpreter.get_output_details():
        interpreter.get_tensor(detail["index"])
    return "ran"


def is_clear(error):
    """Whether nnapy meant to raise it, rather than letting out an accident of NumPy's or Python's."""
    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, Error | MemoryError):
        return True
    frame = traceback.extract_tb(error.__traceback__)[-1]
    deliberate = "nnapy" in Path(frame.filename).parts and frame.line.startswith("raise")
    return deliberate and isinstance(error, ValueError | RuntimeError)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--save", type=Path, help="holds the latest mutant, to be looked at after a crash")
    arguments = parser.parse_args()
    files, outcomes = originals(), collections.Counter()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    for number in range(arguments.first, arguments.first + arguments.count):
        rng = np.random.default_rng(number)
        content, inputs = files[rng.integers(len(files))]
        content = mutated(content, rng)
        if arguments.save:
            arguments.save.write_bytes(content)
        print(f"mutant {number}", end="\r", file=sys.stderr)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            with np.errstate(all="ignore"):
                outcomes[exercise(content, inputs)] += 1
        except Exception as error:
            outcomes["refused" if is_clear(error) else "failed"] += 1
            if not is_clear(error):
                print(f"mutant {number}:", *traceback.format_exception(error, limit=-2))
    print(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("ran", "loaded", "refused", "failed")))
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
