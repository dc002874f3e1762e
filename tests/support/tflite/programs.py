"""Small models with control flow, variables and custom operators. Each is a list of subgraphs."""

import struct

import numpy as np
from flatbuffers import flexbuffers
from support.tflite.writer import Net

C_SAME, C_VALID = 1, 2


def binary(name):
    net = Net()
    net.outputs = [net.op(name, [net.input([3]), net.input([3])], net.tensor([3]))]
    return net


def branches(condition=None):
    """x + y or x × y. The condition is an input unless it is given."""
    net = Net()
    chooser = net.input([1], "bool") if condition is None else net.constant([condition])
    inputs = [chooser, net.input([3]), net.input([3])]
    net.outputs = [net.op("IF", inputs, net.tensor([3]), then_subgraph_index=1, else_subgraph_index=2)]
    return [net, binary("ADD"), binary("MUL")]


def composite():
    net = Net()
    x = y = net.input([3])
    for _ in range(2):
        options = {"name": "test.product", "decomposition_subgraph_index": 1, "composite_attributes": [0]}
        y = net.op("STABLEHLO_COMPOSITE", [x, y], net.tensor([3]), **options)
    net.outputs = [y]
    return [net, binary("MUL")]


def counted(step, rounds=None):
    """Replaces x by `step(body, x)` some number of times, which is an input unless it is given."""
    net, condition, body = Net(), Net(), Net()
    count = net.input([], "int32") if rounds is None else net.constant(np.int32(rounds))
    results = [net.tensor([], "int32"), net.tensor([3])]
    net.op("WHILE", [count, net.input([3])], results, cond_subgraph_index=1, body_subgraph_index=2)
    net.outputs = results[1:]
    left, _ = condition.input([], "int32"), condition.input([3])
    condition.outputs = [
        condition.op("GREATER", [left, condition.constant(np.int32(0))], condition.tensor([], "bool"))
    ]
    left, x = body.input([], "int32"), body.input([3])
    body.outputs = [
        body.op("SUB", [left, body.constant(np.int32(1))], body.tensor([], "int32")),
        step(body, x),
    ]
    return [net, condition, body]


def scaled(net, x):
    return net.op("MUL", [x, net.constant(np.float32([1.5, -1, 0.5]))], net.tensor([3]))


def doubled_in_length(net, x):
    return net.op("CONCATENATION", [x, x], net.tensor([6]))


def handle(net):
    return net.op("VAR_HANDLE", [], net.tensor([], "resource"), container="", shared_name="total")


def accumulated(net, x):
    """Adds x to a resource variable, and gives the sum."""
    variable = handle(net)
    total = net.op("ADD", [net.op("READ_VARIABLE", [variable], net.tensor([3])), x], net.tensor([3]))
    net.op("ASSIGN_VARIABLE", [variable, total], [])
    return total


def initialized(nets):
    """Has CALL_ONCE set the variable before anything else runs."""
    main, start = nets[0], Net()
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(np.float32([10, 20, 30]))], [])
    main.op("CALL_ONCE", [], [], init_subgraph_index=len(nets))
    main.operators.insert(0, main.operators.pop())
    return [*nets, start]


def accumulator():
    net = Net()
    net.outputs = [accumulated(net, net.input([3]))]
    return initialized([net])


def _c_options(*fields):
    return struct.pack(f"<{len(fields)}i", *fields)


def unpooling():
    net, options = Net(), _c_options(C_VALID, 2, 3, 2, 3, 0, 0, 0, 0, 0)
    pooled = [net.tensor([1, 2, 2, 3]), net.tensor([1, 2, 2, 3])]
    net.op("MaxPoolingWithArgmax2D", [net.input([1, 6, 4, 3])], pooled, custom=options)
    net.outputs = [net.op("MaxUnpooling2D", pooled, net.tensor([1, 6, 4, 3]), custom=options)]
    return [net]


def transpose_bias():
    net, rng = Net(), np.random.default_rng(0)
    constants = [net.constant(rng.normal(size=shape).astype(np.float32)) for shape in ((2, 3, 4, 3), (2,))]
    inputs = [net.input([1, 6, 4, 3]), *constants]
    output = net.tensor([1, 18, 8, 2])
    net.outputs = [net.op("Convolution2DTransposeBias", inputs, output, custom=_c_options(C_SAME, 2, 3))]
    return [net]


def detection(**changes):
    options = {
        "max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0,
    } | changes  # fmt: skip
    net = Net()
    anchors = net.constant(np.random.default_rng(0).uniform(0.2, 0.6, (30, 4)).astype(np.float32))
    inputs = [net.input([1, 30, 4]), net.input([1, 30, 4]), anchors]
    stored = bytes(flexbuffers.Dumps({key: value for key, value in options.items() if value is not None}))
    net.outputs = net.op(
        "TFLite_Detection_PostProcess", inputs, [net.tensor() for _ in range(4)], custom=stored
    )
    return [net]
