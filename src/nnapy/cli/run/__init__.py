"""`nnapy run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from nnapy.cli.options import (
    DeviceNames,
    Json,
    ModelPath,
    PixelMean,
    PixelStd,
    SignatureKey,
    Threads,
    numbers,
)
from nnapy.cli.terminal import progress_bar, warn
from nnapy.graph import BadData


def run(
    model: ModelPath,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Images, sounds, .npy or .npz files, or folders of them."),
    ],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line. Default: the model's own.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="How many classes to give. Default: 5.")] = None,
    threshold: Annotated[
        float, typer.Option(help="The score above which an object, or a pixel of a mask, counts.")
    ] = 0.5,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save to .jsonl, .npz or .npy.")
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Save the photo with its boxes or its mask; or a folder of them."),
    ] = None,
    mean: PixelMean = None,
    std: PixelStd = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Resample sound to this. Default: the model's, or 16000.")
    ] = None,
    hop: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="From one window of sound to the next. Default: its length."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=OUTPUT", help="An input that takes an output of the window before."),
    ] = None,
    device: DeviceNames = None,
    threads: Threads = 1,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Run a model on images, sounds or arrays, and show what it finds."""
    from nnapy.cli.loaded import device_names
    from nnapy.cli.overwriting import Sources
    from nnapy.cli.run import results
    from nnapy.cli.run.drawings import Drawings
    from nnapy.cli.run.signals import signals_deferred
    from nnapy.loading.loaded import load
    from nnapy.predicting.predictor import Predictor

    net = load(model, threads=threads, devices=device, signature=signature)
    predictor = Predictor(
        net,
        labels=labels,
        top=top,
        threshold=threshold,
        mean=numbers("--mean", mean),
        std=numbers("--std", std),
        sample_rate=sample_rate,
        hop=hop,
        state=dict(map(_pair, state or [])),
        notify=warn,
    )
    groups = predictor.reader.groups(inputs)
    sources = Sources(filter(None, [model, labels, *(file.path for group in groups for file in group)]))
    many = len(groups) > 1 or inputs[0].is_dir()
    if output:
        results.check_destination(output, sources, many, len(net.outputs))
    drawings = Drawings(draw, predictor, groups, many, sources) if draw else None

    finished, failed, has_run = 0, set(), False
    with signals_deferred() as interrupted, ExitStack() as stack:
        show_progress = write = None
        for result in predictor.results(groups, interrupted):
            if result.part and not many:
                many = True
                if output:
                    results.check_destination(output, sources, many, len(net.outputs))
            if many:
                show_progress = show_progress or stack.enter_context(progress_bar(len(groups)))
            if result.error is None and not has_run:
                has_run = True
                warn(f"Running on {', '.join(device_names(net, result.shapes))}")
            if result.error:
                complaint = f"{result.input}: {results.cause(result)}"
                if not many:
                    raise BadData(complaint) from result.error
                warn(f"nnapy: {complaint}")
                failed.add(finished)
            if output:
                write = write or stack.enter_context(results.open_writer(output, many))
                write(result)
            if json:
                print(results.json_line(result), flush=True)
            elif not (output and many):
                results.show(result, many)
            if drawings and not result.error:
                drawings.save(result)
            if show_progress:
                show_progress(finished + result.progress)
            finished += result.progress == 1
        if many:
            summary = f"{max(finished - len(failed), 0):,} of {len(groups):,} inputs done"
            summary += f", {len(failed):,} failed" * bool(failed) + f"; results are in {output}" * bool(write)
            warn("Interrupted: " * interrupted() + summary)
    if failed:
        raise typer.Exit(1)


def _pair(text: str) -> tuple[str, str]:
    name, sign, output = text.partition("=")
    if not sign:
        raise BadData(f"--state takes INPUT=OUTPUT, not {text!r}")
    return name, output
