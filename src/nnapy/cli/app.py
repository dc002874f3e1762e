"""The table of commands. Each imports what is slow to load only when it runs."""

import typer

from nnapy.cli.bench import bench
from nnapy.cli.cache import cache
from nnapy.cli.capi import capi
from nnapy.cli.compare import compare
from nnapy.cli.conformance import conformance
from nnapy.cli.devices import devices
from nnapy.cli.inspect import inspect
from nnapy.cli.run import run

app = typer.Typer(
    help="Run, measure and examine neural networks, compiled for this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (run, bench, inspect, compare, devices, conformance, cache, capi):
    app.command()(command)
