"""Small .tflite files, and helpers, for the tests of the interpreter, `load` and the delegate."""

import numpy as np
from support.tflite.writer import Net, write

from nnapy.loading import shapes


def triple(shape=(1, 8, 8, 3)):
    """Tensor 0 in, 1 = twice that, and 2 = three times that out. The batch is open."""
    net = Net()
    x = net.input(shape, shape_signature=[-1, *shape[1:]] if shape else None)
    twice = net.op("ADD", [x, x], net.tensor(shape))
    net.outputs = [net.op("ADD", [twice, x], net.tensor(shape))]
    return write(net)


def dense(inputs=5, units=3, seed=0):
    """FULLY_CONNECTED, from tensor 0 with the weights in tensor 1 to tensor 2."""
    net = Net()
    x = net.input([1, inputs])
    weights = net.constant(np.random.default_rng(seed).standard_normal((units, inputs), np.float32))
    net.outputs = [net.op("FULLY_CONNECTED", [x, weights, -1], net.tensor([1, units]))]
    return write(net)


def sum_and_difference():
    net = Net()
    a, b = net.input([2], name="a:0"), net.input([2], name="b:0")
    total, difference = (net.op(name, [a, b], net.tensor([2])) for name in ("ADD", "SUB"))
    net.outputs = [total, difference]
    return write(net, signatures={"both": (0, {"b": b, "a": a}, {"sum": total, "difference": difference})})


def positives():
    """One more than the index of each positive input: the output's shape depends on the data."""
    net = Net()
    mask = net.op("GREATER", [net.input([6]), net.constant(np.float32([0]))], net.tensor([6], "bool"))
    found = net.op("CAST", [net.op("WHERE", [mask], net.tensor([1, 1], "int64"))], net.tensor([1, 1]))
    net.outputs = [net.op("ADD", [found, net.constant(np.float32([1]))], net.tensor([1, 1]))]
    return write(net)


def recurrent():
    """An RNN cell from tensor 0, whose state is the variable tensor 1."""
    rng, net = np.random.default_rng(0), Net()
    x, state = net.input([1, 3]), net.tensor([1, 4], is_variable=True)
    weights = [net.constant(rng.standard_normal(shape, np.float32) / 2) for shape in ((4, 3), (4, 4), (4,))]
    net.outputs = [net.op("RNN", [x, *weights, state], net.tensor([1, 4]), fused_activation_function=4)]
    return write(net)


def accumulator():
    """One resource variable that starts as [10], and signatures that add to it and append to it."""

    def handle(net):
        return net.op("VAR_HANDLE", [], net.tensor([], "resource"), shared_name="total")

    def update(name, **options):
        net = Net(name)
        x = net.input([1])
        net.op("CALL_ONCE", [], [], init_subgraph_index=2)
        variable = handle(net)
        old = net.op("READ_VARIABLE", [variable], net.tensor([1]))
        net.outputs = [net.op(name, [old, x], net.tensor([1]), **options)]
        net.op("ASSIGN_VARIABLE", [variable, *net.outputs], [])
        return net

    add, append, start = update("ADD"), update("CONCATENATION", axis=0), Net("start")
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(np.float32([10]))], [])
    signatures = {
        key: (number, {"x": net.inputs[0]}, {"total": net.outputs[0]})
        for number, (key, net) in enumerate((("add", add), ("append", append)))
    }
    return write(add, append, start, signatures=signatures)


def doubling():
    """A WHILE loop that doubles its input until the sum of its squares reaches 1000."""
    main, condition, body = Net(), Net("condition"), Net("body")
    loop = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.outputs = [main.op("WHILE", [main.input([4])], main.tensor([4]), **loop)]
    x = condition.input([4])
    squares = condition.op("MUL", [x, x], condition.tensor([4]))
    total = condition.op("SUM", [squares, condition.constant(np.int32([0]))], condition.tensor([]))
    limit = condition.constant(np.float32(1000))
    condition.outputs = [condition.op("LESS", [total, limit], condition.tensor([], "bool"))]
    x = body.input([4])
    body.outputs = [body.op("ADD", [x, x], body.tensor([4]))]
    return write(main, condition, body)


def halved_weights():
    """(x + w) × w + w, where w is a float16 constant that DEQUANTIZE widens."""
    net = Net()
    y = net.input([4])
    weights = net.op("DEQUANTIZE", [net.constant(np.float16([1, 2, 3, 4]))], net.tensor([4]))
    for name in ("ADD", "MUL", "ADD"):
        y = net.op(name, [y, weights], net.tensor([4]))
    net.outputs = [y]
    return write(net)


def run(interpreter, *inputs):
    """The outputs for `inputs`, after resizing to them."""
    indexes = [detail["index"] for detail in interpreter.get_input_details()]
    for index, value in zip(indexes, inputs, strict=True):
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()
    for index, value in zip(indexes, inputs, strict=True):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def noise(shape, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def count_compilations(monkeypatch):
    """A list that gains the shapes of a graph's inputs whenever one is compiled."""
    compiled, compile_graph = [], shapes.Compilation

    def counted(graph, **options):
        compiled.append([graph.operands[index].shape for index in graph.inputs])
        return compile_graph(graph, **options)

    monkeypatch.setattr(shapes, "Compilation", counted)
    return compiled
