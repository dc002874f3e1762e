"""`nnapy compare`."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from nnapy.cli.bench.engines import ENGINES, litert_runner
from nnapy.cli.columns import table
from nnapy.cli.options import Json, ModelPath, PixelMean, PixelStd, Shapes, SignatureKey, Threads, numbers
from nnapy.cli.terminal import print_json, say, warn
from nnapy.graph import Array, BadData, OpFailed

if TYPE_CHECKING:
    from nnapy.cli.compare.layers import Difference, LayerResult
    from nnapy.loading.loaded import LoadedModel


def compare(
    model: ModelPath,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT...]", help="One sample, as for `run`. Default: noise."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="The device under test.")] = "nnapy-cpu",
    against: Annotated[str, typer.Option(metavar="NAME", help="A device, or litert.")] = "nnapi-reference",
    steps: Annotated[int, typer.Option(min=0, help="The error allowed in a quantized layer.")] = 1,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The error allowed in a float layer, relative to its largest value.")
    ] = 1e-4,
    mean: PixelMean = None,
    std: PixelStd = None,
    shape: Shapes = None,
    threads: Threads = 1,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Find the first layer where two devices disagree."""
    from nnapy.cli.compare.layers import Tolerance, compare_layers, device_side, difference, recorded_side
    from nnapy.cli.loaded import compilation_for, load_around_refusals, random_inputs, with_variables
    from nnapy.runtime import Compilation

    net = load_around_refusals(model, [device], threads, signature)
    given = _read_sample(net, inputs, mean, std) if inputs else random_inputs(net, shape)
    compilation, values = compilation_for(net, given), with_variables(net, given)
    graph = compilation.graph
    if against == "litert":
        if net.entry_point.procedure:
            raise BadData(
                "LiteRT shows the tensors of a model's first subgraph only: choose another --signature"
            )
        known, expected = _litert_tensors(model, given)
        trusted = recorded_side(known)
    else:
        expected = list(Compilation(graph, [against], threads=threads).run(values))
        trusted = device_side(graph, against, threads)

    allowed = Tolerance(steps, tolerance)
    layers = list(compare_layers(graph, values, device_side(graph, device, threads), trusted, allowed))
    outputs = [
        (graph.operands[index].name, difference(actual, value, graph.operands[index]))
        for index, actual, value in zip(graph.outputs, compilation.run(values), expected, strict=False)
        if value is not None
    ]
    wrong = [layer for layer in layers if layer.isolated and layer.isolated.excess(allowed) > 0]
    if layers and not any(layer.isolated for layer in layers):
        raise BadData(f"no layer could be compared: {layers[0].note}")
    if json:
        report: dict[str, Any] = {"device": device, "against": against, "layers": list(map(_as_json, layers))}
        report["outputs"] = [{"name": name, **_as_json(error)} for name, error in outputs]
        print_json(report | {"out_of_tolerance": [layer.number for layer in wrong]})
    else:
        say(f"{device} against {against}")
        _show(layers, outputs, wrong)
    if wrong:
        raise typer.Exit(1)


def _read_sample(net: "LoadedModel", paths: list[Path], mean: str | None, std: str | None) -> list[Array]:
    from nnapy.predicting.inputs import SampleReader

    reader = SampleReader(net, warn, numbers("--mean", mean), numbers("--std", std))
    groups = reader.groups(paths)
    if len(groups) > 1:
        raise BadData(f"compare takes one sample, not {len(groups)}")
    return next(reader.samples(groups[0])).read().values


def _litert_tensors(model: Path, inputs: Sequence[Array]) -> tuple[dict[int, Array], list[Array | None]]:
    """What LiteRT's own kernels compute, and the outputs. Its default delegate would hide the layers."""
    litert = ENGINES["litert"].imported()
    with warnings.catch_warnings(action="ignore"):
        interpreter = litert.Interpreter(
            str(model),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    try:
        litert_runner(interpreter, [value.shape for value in inputs])(inputs)
    except RuntimeError as error:
        raise OpFailed(f"LiteRT's built-in kernels cannot run the model: {error}") from None
    tensors = {}
    for node in interpreter._get_ops_details():
        for index in node["outputs"].tolist():
            # Asking LiteRT for the value of a resource handle crashes it.
            if not np.dtype(interpreter._get_tensor_details(index, 0)["dtype"]).hasobject:
                with suppress(ValueError):  # It gives no value for an empty tensor.
                    tensors[index] = interpreter.get_tensor(index)
    return tensors, [tensors.get(output["index"]) for output in interpreter.get_output_details()]


def _as_json(row: "LayerResult | Difference") -> dict[str, Any]:
    fields = row._asdict().items()
    return {name: _as_json(value) if hasattr(value, "_asdict") else value for name, value in fields}


def _show(
    layers: list["LayerResult"], outputs: list[tuple[str, "Difference"]], wrong: list["LayerResult"]
) -> None:
    marked = {layer.number for layer in wrong}
    rows = [
        [it.number, it.operation, it.isolated, "!" * (it.number in marked), it.accumulated, it.output]
        for it in layers
    ]
    table([">#", "Operation", ">Same input", "", ">Accumulated", "<Output"], rows)
    say()
    for layer in layers:
        if layer.note:
            say(f"Operation {layer.number} was not compared: {layer.note}")
    for name, error in outputs:
        say(f"Whole model, output {name!r}: {error}")
    if wrong:
        first = wrong[0]
        say(
            f"First out of tolerance: operation {first.number} ({first.operation}), which writes"
            f" {first.output!r}: {first.isolated} on the same input"
        )
    else:
        say(
            f"All {sum(layer.isolated is not None for layer in layers)} layers compared are within tolerance."
        )
