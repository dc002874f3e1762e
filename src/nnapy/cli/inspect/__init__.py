"""`nnapy inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nnapy.cli.columns import table
from nnapy.cli.options import DeviceNames, Json, ModelPath, Shapes, SignatureKey, Threads
from nnapy.cli.overwriting import Sources
from nnapy.cli.terminal import byte_size, describe, print_json, say
from nnapy.graph import Error


def inspect(
    model: ModelPath,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also time each layer, and write a page that shows it all."),
    ] = None,
    dump: Annotated[
        str | None,
        typer.Option(metavar="FORM", help="Print the compiled model: steps, schedule, llvm or asm."),
    ] = None,
    device: DeviceNames = None,
    threads: Threads = 1,
    shape: Shapes = None,
    signature: SignatureKey = None,
    json: Json = False,
) -> None:
    """Show what a model takes and gives, and where each operation runs."""
    from nnapy.cli.bench.profile import profiled
    from nnapy.cli.inspect.dump import show_dump
    from nnapy.cli.inspect.page import render_page
    from nnapy.cli.inspect.report import file_report, operations_report
    from nnapy.cli.loaded import compilation_for, load_around_refusals, random_inputs
    from nnapy.loading.source import Source

    if dump:
        if html or json:
            raise typer.BadParameter("--dump takes the place of the report, and so of --html and --json")
        net = load_around_refusals(model, device, threads, signature)
        show_dump(compilation_for(net, random_inputs(net, shape)), dump)
        return
    if html:
        Sources([model]).check(html)
    report = {"model": str(model), **file_report(Source(model), signature)}
    show = print_json if json else _show
    try:
        net = load_around_refusals(model, device, threads, signature)
        values = random_inputs(net, shape)
        report["operations"] = operations_report(compilation_for(net, values))
    except Error as error:
        show(report | {"operations": [], "error": describe(error)})
        raise
    if html:
        report |= profiled(net, values, threads).as_json()
        html.write_text(render_page(report), encoding="utf-8")
    show(report)


def _show(report: dict[str, Any]) -> None:
    from nnapy.cli.inspect.tables import operation_table, summary_lines, tensor_table

    say(f"{report['model']}: {byte_size(report['bytes'])}")
    say()
    table(*tensor_table(report))
    say()
    for line in summary_lines(report):
        say(line)
    if report["operations"]:
        say()
        table(*operation_table(report["operations"]))
