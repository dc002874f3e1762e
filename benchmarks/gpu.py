"""Times models on the GPU from host input to host output, beside LiteRT's GPU accelerator and PyTorch.

    python benchmarks/gpu.py mobilenetv2_224_f32.tflite resnet50_224_f32.tflite [--batches 1 32]

The files are float32 conversions of Keras's models. PyTorch runs torchvision's network of the same
name, as a CUDA graph. Every engine runs once in float32, and once with float16 allowed.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import nnapy
from nnapy.tflite import Interpreter, NnApiDelegate

TORCHVISION_NAMES = {"mobilenetv2": "mobilenet_v2", "resnet50": "resnet50"}
SECONDS_EACH = 1.0


def ours(path, x, half, device):
    delegate = NnApiDelegate(accelerator_name=device, allow_fp16=half)
    interpreter = Interpreter(str(path), experimental_delegates=[delegate])
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()

    def run():
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    run()
    if delegate.has_errors:
        raise RuntimeError("the delegate fell back")
    return run


def litert(path, x, half, _):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import GpuOptions, Options

    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))
    model = CompiledModel.from_buffer(with_batch(path, len(x)), options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    count = int(np.prod(outputs[0].get_tensor_details()["shape"]))

    def run():
        inputs[0].write(x)
        model.run_by_index(0, inputs, outputs)
        return outputs[0].read(count, np.float32)

    return run


def with_batch(path, batch):
    """The file with another batch size, since LiteRT compiles for the GPU as it loads."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for tensor in model.subgraphs[0].tensors:
        content = model.buffers[tensor.buffer]
        if content.data is None and not content.size:
            tensor.shape, tensor.shapeSignature = [batch, *tensor.shape[1:]], None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def pytorch(path, x, half, _):
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    dtype = torch.float16 if half else torch.float32
    network = torchvision.models.get_model(TORCHVISION_NAMES[path.stem.split("_")[0]]).eval()
    # The .tflite file has its batch normalisations folded too.
    network = fuse(network).to("cuda", dtype, memory_format=torch.channels_last)
    host = torch.from_numpy(x).permute(0, 3, 1, 2)
    given, graph = host.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            network(given.to(dtype))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = network(given.to(dtype)).float().softmax(1)

    def run():
        given.copy_(host)
        graph.replay()
        return result.cpu().numpy()

    return run


def median_seconds(run):
    run()
    times = []
    while sum(times) < SECONDS_EACH:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--device", default="nnapy-vulkan")
    args = parser.parse_args()
    device = nnapy.device(args.device)
    print(device.version, "" if device.automatic else "(software: these times say nothing about a GPU)")
    for path in args.models:
        (image,) = nnapy.load(path).inputs.values()
        for batch in args.batches:
            x = np.random.default_rng(0).uniform(-1, 1, (batch, *image.dims[1:])).astype(np.float32)
            for half in (False, True):
                print(f"{path.stem}, batch {batch}, {'float16' if half else 'float32'}")
                own = median_seconds(ours(path, x, half, args.device))
                print(f"  {'nnapy':8}{own * 1e3:10.3f} ms")
                for peer in (litert, pytorch):
                    try:
                        seconds = median_seconds(peer(path, x, half, args.device))
                        print(f"  {peer.__name__:8}{seconds * 1e3:10.3f} ms, {seconds / own:.2f} times ours")
                    except Exception as error:
                        print(f"  {peer.__name__:8}did not run: {error!r:.150}")


if __name__ == "__main__":
    main()
