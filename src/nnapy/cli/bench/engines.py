"""nnapy and its peers behind one interface, for timing side by side."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from nnapy.graph import Array, BadData

# Sets the inputs, runs the model and reads the outputs.
Inference = Callable[[Sequence[Array]], object]


class Workload(NamedTuple):
    path: str
    threads: int
    devices: list[str] | None
    signature: str | None
    # Empty for the shapes in the file.
    shapes: Sequence[Sequence[int]]


def _nnapy(module: ModuleType, job: Workload) -> Inference:
    net = module.load(job.path, threads=job.threads, devices=job.devices, signature=job.signature)
    net.plan(*job.shapes)
    return lambda values: net(*values)


def _litert(module: ModuleType, job: Workload) -> Inference:
    return litert_runner(module.Interpreter(job.path, num_threads=job.threads), job.shapes)


def litert_runner(interpreter: Any, shapes: Sequence[Sequence[int]]) -> Inference:
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    for index, shape in zip(inputs, shapes, strict=False):
        interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run(values: Sequence[Array]) -> object:
        for index, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _openvino(module: ModuleType, job: Workload) -> Inference:
    # Left alone, OpenVINO computes float32 models in bfloat16, which is different work.
    config = {
        "INFERENCE_NUM_THREADS": job.threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    core = module.Core()
    model = core.read_model(job.path)
    if job.shapes:
        model.reshape({position: list(shape) for position, shape in enumerate(job.shapes)})
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda values: request.infer(list(values), share_inputs=True, share_outputs=True)


class Engine(NamedTuple):
    module: str
    package: str
    load: Callable[[ModuleType, Workload], Inference]

    def imported(self) -> ModuleType:
        # Keeps OpenVINO from reporting its use over the network.
        vars(sys)["modules"].setdefault("openvino_telemetry", None)
        try:
            return import_module(self.module)
        except ImportError as error:
            raise BadData(f"{error}: install it with `pip install {self.package}`") from None


ENGINES = {
    "nnapy": Engine("nnapy.loading.loaded", "nnapy", _nnapy),
    "litert": Engine("ai_edge_litert.interpreter", "ai-edge-litert", _litert),
    "openvino": Engine("openvino", "openvino", _openvino),
}
