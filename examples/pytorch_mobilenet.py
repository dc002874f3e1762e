"""Runs a float and a quantized MobileNetV2, with random weights, through PyTorch's NNAPI back end.

nnapy capi build build/nnapi
LD_LIBRARY_PATH=build/nnapi/lib python examples/pytorch_mobilenet.py
"""

import warnings

import torch
from torch import nn
from torch.ao import quantization
from torch.backends._nnapi.prepare import convert_model_to_nnapi

# Expansion, channels, repeats and the first stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
IMAGE = (1, 3, 224, 224)
LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def convolution(inputs, outputs, size=1, stride=1, groups=1, relu=True):
    """Its batch normalization is taken as folded in, since PyTorch's converter has none."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if relu else "linear")
    return torch.ao.nn.intrinsic.ConvReLU2d(layer, nn.ReLU()) if relu else layer


class Block(nn.Module):
    def __init__(self, inputs, outputs, expansion, stride):
        super().__init__()
        hidden = inputs * expansion
        self.layers = nn.Sequential(
            *([convolution(inputs, hidden)] if expansion > 1 else []),
            convolution(hidden, hidden, 3, stride, groups=hidden),
            convolution(hidden, outputs, relu=False),
        )
        self.skip = torch.ao.nn.quantized.FloatFunctional() if stride == 1 and inputs == outputs else None

    def forward(self, x):
        return self.layers(x) if self.skip is None else self.skip.add(x, self.layers(x))


def mobilenet_v2():
    layers, width = [convolution(3, 32, 3, 2)], 32
    for expansion, channels, repeats, stride in STAGES:
        for repeat in range(repeats):
            layers.append(Block(width, channels, expansion, 1 if repeat else stride))
            width = channels
    head = [convolution(width, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *head).eval()


def quantized(network, image):
    """The network and the image, with one scale for each tensor, as the converter requires."""
    torch.backends.quantized.engine = "qnnpack"
    wrapped = quantization.QuantWrapper(network)
    wrapped.qconfig = quantization.get_default_qconfig("qnnpack")
    observed = quantization.prepare(wrapped)
    observed(image)
    converted = quantization.convert(observed)
    return converted.module, converted.quant(image)


def variants():
    """For each precision and layout: its name, the eager network, the one on NNAPI, and their input."""
    warnings.filterwarnings("ignore", message=".*deprecated")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    for precision in ("float32", "uint8"):
        for layout, memory_format in LAYOUTS.items():
            network, image = mobilenet_v2().to(memory_format=memory_format), torch.randn(IMAGE)
            if precision == "uint8":
                network, image = quantized(network, image)
            image = image.contiguous(memory_format=memory_format)
            image.nnapi_nhwc = memory_format is torch.channels_last
            converted = convert_model_to_nnapi(torch.jit.trace(network, image), image)
            yield f"{precision}, {layout}", network, converted, image


def difference(network, converted, image):
    """The largest one, as a share of the range of the eager scores."""
    actual, expected = converted(image).dequantize(), network(image).dequantize()
    return float((actual - expected).abs().max() / (expected.max() - expected.min()))


if __name__ == "__main__":
    for name, *variant in variants():
        print(f"{name}: differs from eager mode by at most {difference(*variant):.1e} of the scores' range")
