"""`nnapy bench`."""

from collections.abc import Iterable
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer

from nnapy.cli.bench.engines import ENGINES, Workload
from nnapy.cli.columns import table
from nnapy.cli.layers import short_name
from nnapy.cli.options import DeviceNames, Json, Shapes, SignatureKey, Threads
from nnapy.cli.overwriting import Sources
from nnapy.cli.terminal import byte_size, describe, duration, percent, print_json, say, warn
from nnapy.graph import BadData, Error

_TIMES = {
    ">Cold load": "cold_load_seconds",
    ">Load": "load_seconds",
    ">First run": "first_run_seconds",
    ">Median": "median_seconds",
    ">p90": "p90_seconds",
    ">p99": "p99_seconds",
}


def bench(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=".tflite files.")],
    threads: Threads = 1,
    device: DeviceNames = None,
    against: Annotated[str, typer.Option(metavar="litert,openvino", help="Time these side by side.")] = "",
    profile: Annotated[
        bool, typer.Option("--profile", help="Give each layer's time and share of peak.")
    ] = False,
    kernels: Annotated[bool, typer.Option("--kernels", help="The same for each kernel.")] = False,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace for Perfetto.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each engine on each model.")] = 1.0,
    shape: Shapes = None,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Measure load time, latency and memory."""
    from nnapy.cli.bench.profile import profiled, trace_events
    from nnapy.cli.bench.timing import measure
    from nnapy.cli.loaded import device_names, random_inputs
    from nnapy.loading.loaded import load

    peers = _peers(against)
    if peers and signature:
        raise BadData("--against times a model's main graph, so it cannot go with --signature")
    if trace:
        Sources(models).check(trace)
    reports: list[dict[str, Any]] = []
    events = []
    for number, model in enumerate(models, 1):
        report: dict[str, Any] = {"model": str(model), "threads": threads}
        reports.append(report)
        try:
            net = load(model, threads=threads, devices=device, signature=signature)
            values = random_inputs(net, shape)
            report["devices"] = device_names(net, (value.shape for value in values))
            job = Workload(
                str(model), threads, device, signature, [value.shape for value in values] if shape else []
            )
            report["engines"] = measure(job, peers, values, seconds)
            times = profiled(net, values, threads, seconds / 2) if profile or kernels or trace else None
        except Error as error:
            report["error"] = describe(error)
            subject = "" if str(model) in report["error"] else f"{model}: "
            warn(f"nnapy: {subject}{report['error']}")
            continue
        if times:
            events += trace_events(model.name, number, times.kernels)
            report |= times.as_json() if profile or kernels else {}
        if not json:
            _show(report)
            if profile:
                _show_times(
                    "Layer", report["layers"], [min(x["operations"], default=None) for x in report["layers"]]
                )
            if kernels:
                _show_times("Kernel", report["kernels"], range(len(report["kernels"])))
    if json:
        print_json(reports)
    if trace and events:
        trace.write_text(dumps({"traceEvents": events, "displayTimeUnit": "ns"}))
    if any("error" in report for report in reports):
        raise typer.Exit(1)


def _peers(against: str) -> list[str]:
    known = [name for name in ENGINES if name != "nnapy"]
    peers = list(dict.fromkeys(against.lower().replace(",", " ").split()))
    for name in peers:
        if name not in known:
            raise BadData(f"--against takes {' and '.join(known)}, not {name!r}")
        ENGINES[name].imported()
    return peers


def _show(report: dict[str, Any]) -> None:
    say(f"{report['model']}: {', '.join(report['devices'])}, threads: {report['threads']}")
    engines = report["engines"]
    rows = [
        [
            name,
            *(duration(figures.get(key)) for key in _TIMES.values()),
            byte_size(figures["memory_bytes"]),
            f"{figures['speed_up']:.2f}x" if "speed_up" in figures else "",
        ]
        for name, figures in engines.items()
        if "error" not in figures
    ]
    table(["Engine", *_TIMES, ">Memory", ">Our speed-up" * (len(rows) > 1)], rows)
    for name, figures in engines.items():
        if "error" in figures:
            say(f"{name} failed: {figures['error']}")
    say()


def _gigabytes_per_second(nbytes: int, seconds: float) -> str | None:
    return f"{nbytes / seconds / 1e9:.1f}" if nbytes and seconds else None


def _show_times(title: str, parts: list[dict[str, Any]], numbers: Iterable[int | None]) -> None:
    total = sum(part["seconds"] for part in parts)
    limit = sum(part["limit_seconds"] or 0 for part in parts)
    is_shared = len({part["device"] for part in parts}) > 1
    rows = [
        [
            number,
            duration(part["seconds"]),
            f"{part['seconds'] / total:.1%}" if total else None,
            duration(part["limit_seconds"]),
            percent(part["share_of_peak"]),
            _gigabytes_per_second(part["bytes_moved"], part["seconds"]),
            part["name"],
            part["device"] * is_shared,
            short_name(part["output"]),
        ]
        for number, part in zip(numbers, parts, strict=True)
    ]
    share_of_peak = limit / total if limit and total else None
    rows.append(["all", duration(total), "", duration(limit or None), percent(share_of_peak), "", "", "", ""])
    figures = [">#", ">Time", ">Of run", ">Limit", ">Of peak", ">GB/s"]
    table([*figures, title, "Device" * is_shared, "<Tensor"], rows)
    say()
