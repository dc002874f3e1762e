"""`nnapy run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from nnapy.cli.options import DeviceNames, Json, ModelPath, PixelMean, PixelStd, SignatureKey, Threads
from nnapy.cli.run import results
from nnapy.cli.run.labels import find_classifier
from nnapy.cli.terminal import describe, progress_bar, warn
from nnapy.graph import Array, BadData


def run(
    model: ModelPath,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, .npy or .npz files, or folders of them.")
    ],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line. Default: the model's own.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to give.")] = 5,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save to .jsonl, .npz or .npy.")
    ] = None,
    mean: PixelMean = None,
    std: PixelStd = None,
    device: DeviceNames = None,
    threads: Threads = 1,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Run a model on images or arrays."""
    from nnapy.cli.loaded import compilation_for, device_names
    from nnapy.cli.run.pipeline import overlapped, signals_deferred
    from nnapy.cli.run.samples import SampleReader, find_samples
    from nnapy.loading.loaded import load

    net = load(model, threads=threads, devices=device, signature=signature)
    samples = find_samples(inputs, net.inputs)
    many = len(samples) > 1 or inputs[0].is_dir()
    if output:
        sample_files = [file.path for sample in samples for file in sample.files]
        sources = filter(None, [model, labels, *sample_files])
        results.check_destination(output, sources, many, len(net.outputs))
    classifier = find_classifier(net.outputs, labels, None if labels else net.front_end.labels())
    reader = SampleReader(net, samples, mean, std)
    for image in reader.images.values():
        warn(str(image))
    devices: list[str] = []

    def infer(values: list[Array]) -> dict[str, Array]:
        net.reset()  # No sample's result may depend on those before it.
        outputs = net.run(*values)
        if not devices:
            devices.extend(device_names(compilation_for(net, values)))
            warn(f"Running on {', '.join(devices)}")
        return outputs

    finished = failed = 0
    with signals_deferred() as interrupted, ExitStack() as stack:
        advance = stack.enter_context(progress_bar(len(samples)))
        write = None
        for sample, outcome in overlapped(samples, reader.read, infer, interrupted):
            try:
                outputs = outcome.result()
                result = results.SampleResult(
                    sample.name, outputs, classifier.best(outputs, top) if classifier else []
                )
                finished += 1
            except Exception as error:
                result = results.SampleResult(
                    sample.name, {}, [], describe(error).removeprefix(f"{sample.name}: ")
                )
                if not many:
                    raise BadData(f"{sample.name}: {result.error}") from error
                warn(f"nnapy: {sample.name}: {result.error}")
                failed += 1
            if output:
                write = write or stack.enter_context(results.open_writer(output, many))
                write(result)
            if json:
                print(results.json_line(result), flush=True)
            elif not (output and many):
                results.show(result, many)
            advance()
        if many:
            summary = f"{finished:,} of {len(samples):,} inputs done" + f", {failed:,} failed" * bool(failed)
            warn("Interrupted: " * interrupted() + summary + (f"; results are in {output}" if write else ""))
    if failed:
        raise typer.Exit(1)
