"""Times TFLite_Detection_PostProcess alone, on the tensors that a detector gives it.

python benchmarks/detection_postprocess.py MODEL.tflite PHOTO
"""

import sys
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

from nnapy.ops.detection.postprocess import TfliteDetectionPostprocess
from nnapy.ops.evaluate import evaluate
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

CALLS = 200


def main(model_path: str, photo_path: str) -> None:
    model = read(Path(model_path).read_bytes())
    graph = convert(model).graph
    (last,) = (each for each in graph.operations if isinstance(each.op, TfliteDetectionPostprocess))
    shape = model.subgraphs[0].tensors[graph.inputs[0]].shape
    images = {
        "photo": np.asarray(Image.open(photo_path).convert("RGB").resize((shape[2], shape[1])))[None],
        "noise": np.random.default_rng(0).integers(0, 256, shape, np.uint8),
    }
    for name, image in images.items():
        values = evaluate(graph._replace(outputs=last.reads).pruned(), [image])
        inputs = [
            graph.operands[index].holding(value) for index, value in zip(last.reads, values, strict=True)
        ]
        timer = timeit.Timer(lambda inputs=inputs: last.op.reference(inputs, ()))
        print(f"{name}: {min(timer.repeat(5, CALLS)) / CALLS * 1e6:.0f} µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
