"""For each model in a folder: its share of time in generated code, and its distance from LiteRT.

    python benchmarks/fresh_models.py DIR

benchmarks/make_fresh_models.py writes such a folder. An axis of variable length is run at two lengths.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import nnapy

OPEN_LENGTHS = (48, 17)


def litert_output(path, x):
    interpreter = LiteRT(str(path))
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(result["index"])


def generated_share(compilation, x):
    times = [(partition.device.name, seconds) for partition, _, seconds in compilation.profile([x])]
    return sum(seconds for device, seconds in times if device == "nnapy-cpu") / sum(s for _, s in times)


def main():
    rng = np.random.default_rng(0)
    for path in sorted(Path(sys.argv[1]).glob("*.tflite")):
        net = nnapy.load(path)
        ((name, port),) = net.entry_point.inputs.items()
        for shape in dict.fromkeys(tuple(n if d is None else d for d in port.pattern) for n in OPEN_LENGTHS):
            x = rng.uniform(*((0, 1000) if port.type == "int32" else (-1, 1)), shape).astype(
                net.inputs[name].dtype
            )
            expected = litert_output(path, x)
            error = np.abs(net(x) - expected).sum() / np.abs(expected).sum()
            share = generated_share(net.compilation(shape), x)
            print(f"{path.stem:22} {list(shape)!s:18} {share:6.1%} generated   relative error {error:.1e}")


if __name__ == "__main__":
    main()
