"""Times models on the GPU from host input to host output, beside LiteRT's GPU accelerator and PyTorch.

    python benchmarks/gpu.py mobilenetv2_224_f32.tflite resnet50_224_int8.tflite [--batch 16]

A float model runs once in float32, and once with float16 allowed. Where a float model is named after a
network of torchvision, PyTorch runs that network, with other weights, as a CUDA graph.
"""

import argparse
import functools
import statistics
import sys
import time
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter as CpuInterpreter
from ai_edge_litert.options import GpuOptions, Options

import nnapy
from nnapy.tflite import Interpreter, NnApiDelegate

TORCHVISION_NAMES = {
    "efficientnetb0": "efficientnet_b0",
    "mobilenetv2": "mobilenet_v2",
    "mobilenetv3small": "mobilenet_v3_small",
    "resnet50": "resnet50",
}
# LiteRT is given the best of these.
LITERT_SETTINGS = ({}, {"hint_waiting_for_completion": True, "allow_src_quantized_fc_conv_ops": True})
ROUNDS, SECONDS_EACH = 3, 0.1


def invoking(interpreter, x):
    interpreter.allocate_tensors()
    (given,) = (each["index"] for each in interpreter.get_input_details())
    results = [each["index"] for each in interpreter.get_output_details()]

    def run():
        interpreter.set_tensor(given, x)
        interpreter.invoke()
        return [interpreter.get_tensor(result) for result in results]

    return run


def ours(content, x, half, device):
    delegate = NnApiDelegate(accelerator_name=device, allow_fp16=half)
    run = invoking(Interpreter(model_content=content, experimental_delegates=[delegate]), x)
    run()
    if delegate.has_errors:
        raise RuntimeError("the delegate fell back")
    return run


def litert(content, x, half, **settings):
    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half, **settings))
    model = CompiledModel.from_buffer(content, options=options)
    if not model.is_fully_accelerated():
        raise RuntimeError("LiteRT left part of the model on the CPU")
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    details = [output.get_tensor_details() for output in outputs]
    reads = [(int(np.prod(each["shape"])), np.dtype(each["dtype"])) for each in details]

    def run():
        inputs[0].write(x)
        model.run_by_index(0, inputs, outputs)
        return [output.read(*read) for output, read in zip(outputs, reads, strict=True)]

    return run


def pytorch(name, x, half):
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    dtype = torch.float16 if half else torch.float32
    # The .tflite file has its batch normalisations folded too.
    network = fuse(torchvision.models.get_model(name).eval())
    network = network.to("cuda", dtype, memory_format=torch.channels_last)
    host = torch.from_numpy(x).permute(0, 3, 1, 2)
    given, graph = host.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            network(given.to(dtype))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = network(given.to(dtype)).float()

    # The graph does not keep the weights alive.
    def run(_=network):
        given.copy_(host)
        graph.replay()
        return [result.cpu().numpy()]

    return run


def with_batch(path, batch):
    """The file with another batch size, since LiteRT compiles for the GPU as it loads."""
    if batch == 1:
        return path.read_bytes()
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for tensor in model.subgraphs[0].tensors:
        content = model.buffers[tensor.buffer]
        if content.data is None and not content.size:
            tensor.shape, tensor.shapeSignature = [batch, *tensor.shape[1:]], None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def sample(content):
    (given,) = Interpreter(model_content=content).get_input_details()
    rng, dtype = np.random.default_rng(0), np.dtype(given["dtype"])
    if dtype.kind == "f":
        return rng.uniform(-1, 1, given["shape"]).astype(dtype)
    return rng.integers(0, 256, given["shape"]).astype(dtype)


def medians(runs):
    """In seconds. The engines take turns, so that a change of clocks touches all alike."""
    times = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()
            end = time.perf_counter() + SECONDS_EACH
            while (began := time.perf_counter()) < end:
                run()
                times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


def engines(path, content, x, half, device):
    """A function that runs the model for each engine that can, by the engine's name and its variant."""
    peers = {
        ("LiteRT", n): functools.partial(litert, content, x, half, **settings)
        for n, settings in enumerate(LITERT_SETTINGS)
    }
    if x.dtype.kind == "f" and (name := TORCHVISION_NAMES.get(path.stem.split("_")[0])):
        peers["PyTorch", 0] = functools.partial(pytorch, name, x, half)
    runs = {("nnapy", 0): ours(content, x, half, device)}
    for key, make in peers.items():
        try:
            runs[key] = make()
        except Exception as error:
            print(f"{key[0]} does not run {path.stem}: {error!r:.200}", file=sys.stderr)
    return runs


def distance(results, wanted):
    """Relative, in the Euclidean norm. A signature may order the outputs in its own way."""
    got, right = (
        np.concatenate([y.ravel() for y in sorted(ys, key=np.size)], dtype=float) for ys in (results, wanted)
    )
    return np.linalg.norm(got - right) / np.linalg.norm(right)


def cells(runs, wanted):
    """Milliseconds, and the distance from the results of LiteRT's CPU."""
    best = {}
    for key, seconds in sorted(medians(runs).items(), key=lambda item: item[1]):
        best.setdefault(key[0], (seconds, runs[key]))
    own = best["nnapy"][0]
    yield f"{own * 1e3:.3f}"
    for peer in ("LiteRT", "PyTorch"):
        yield f"{best[peer][0] * 1e3:.3f} ({best[peer][0] / own:.1f}×)" if peer in best else ""
    for engine in ("nnapy", "LiteRT"):
        yield f"{distance(best[engine][1](), wanted):.0e}" if engine in best else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--device", default="nnapy-vulkan")
    args = parser.parse_args()
    device = nnapy.device(args.device)
    print(device.version, "" if device.type is nnapy.DeviceType.GPU else "(this is no GPU)")
    print("| Model | Type | nnapy, ms | LiteRT | PyTorch | nnapy's error | LiteRT's error |")
    for path in args.models:
        content = with_batch(path, args.batch)
        x = sample(content)
        wanted = invoking(CpuInterpreter(model_content=content), x)()
        types = {False: "float32", True: "float16"} if x.dtype.kind == "f" else {True: x.dtype.name}
        for half, name in types.items():
            row = cells(engines(path, content, x, half, args.device), wanted)
            print(f"| {path.stem} | {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
