"""`nnapy bench`."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer

from nnapy.cli.bench.engines import ENGINES, Workload
from nnapy.cli.options import DeviceNames, Json, Shapes, SignatureKey, Threads
from nnapy.cli.overwriting import Sources
from nnapy.cli.terminal import byte_size, describe, duration, percent, print_json, say, table, warn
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
        bool, typer.Option("--profile", help="Give each kernel's time and share of peak.")
    ] = False,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace for Perfetto.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each engine on each model.")] = 1.0,
    shape: Shapes = None,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Measure load time, latency and memory."""
    from nnapy.cli.bench.profile import profile_kernels, trace_events
    from nnapy.cli.bench.timing import measure
    from nnapy.cli.loaded import compilation_for, device_names, random_inputs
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
            report["devices"] = device_names(compilation_for(net, values))
            job = Workload(
                str(model), threads, device, signature, [value.shape for value in values] if shape else []
            )
            report["engines"] = measure(job, peers, values, seconds)
            kernels = profile_kernels(net, values, threads, seconds / 2) if profile or trace else []
        except Error as error:
            report["error"] = describe(error)
            subject = "" if str(model) in report["error"] else f"{model}: "
            warn(f"nnapy: {subject}{report['error']}")
            continue
        events += trace_events(model.name, number, kernels)
        if profile:
            report["kernels"] = [kernel.as_json() for kernel in kernels]
        if not json:
            _show(report)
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
    if report.get("kernels"):
        _show_kernels(report["kernels"])


def _gigabytes_per_second(nbytes: int, seconds: float) -> str | None:
    return f"{nbytes / seconds / 1e9:.1f}" if nbytes and seconds else None


def _show_kernels(kernels: list[dict[str, Any]]) -> None:
    total = sum(kernel["seconds"] for kernel in kernels)
    limit = sum(kernel["limit_seconds"] or 0 for kernel in kernels)
    rows = [
        [
            number,
            duration(kernel["seconds"]),
            f"{kernel['seconds'] / total:.1%}" if total else None,
            duration(kernel["limit_seconds"]),
            percent(kernel["share_of_peak"]),
            _gigabytes_per_second(kernel["bytes_moved"], kernel["seconds"]),
            kernel["device"],
            kernel["name"],
        ]
        for number, kernel in enumerate(kernels)
    ]
    share_of_peak = limit / total if limit and total else None
    rows.append(["all", duration(total), "", duration(limit or None), percent(share_of_peak), "", "", ""])
    table([">#", ">Time", ">Of run", ">Limit", ">Of peak", ">GB/s", "Device", "Kernel"], rows)
    say()
