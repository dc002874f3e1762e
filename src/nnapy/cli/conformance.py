"""`nnapy conformance`."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from nnapy.cli.terminal import progress_bar, say
from nnapy.graph import BadData

_MODE_HELP = (
    "synchronous, asynchronous, burst, fenced, device-memory, dynamic-output-shape, quantization-coupling "
    "or all. The start of a name is enough."
)


def conformance(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of cases, or one file of them.")],
    device: Annotated[str, typer.Option(help="The device to test, alone.")],
    mode: Annotated[str, typer.Option(help=_MODE_HELP)] = "synchronous",
    match: Annotated[str, typer.Option(help="Run only the cases whose name holds this text.")] = "",
    caching: Annotated[bool, typer.Option(help="Run each case again, compiled from the cache.")] = True,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say why cases are skipped.")] = False,
) -> None:
    """Run Android's conformance cases on one device. A case that it declines is skipped."""
    from nnapy import runtime
    from nnapy.testing.conformance import MODES, case_files, load_cases, run_case

    names, files, driver = _modes_named(mode, MODES), case_files(folder), runtime.device(device)
    counts: Counter[str] = Counter()
    with progress_bar(len(files)) as show_progress:
        for done, path in enumerate(files, 1):
            runs = ((case, name) for case in load_cases(path) if match in case.name for name in names)
            for case, name in runs:
                if MODES[name].applies(case):
                    outcome = run_case(case, driver, MODES[name], caching)
                    counts[outcome.status] += 1
                    if outcome.status == "failed" or (verbose and outcome.status == "skipped"):
                        say(f"{outcome.status.upper()} {case.name} ({name}): {outcome.reason}")
            show_progress(done)
    if match and not counts:
        raise BadData(f"no case for this mode has {match!r} in its name")
    say(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    if counts["failed"]:
        raise typer.Exit(1)


def _modes_named(text: str, names: Collection[str]) -> list[str]:
    if text == "all":
        return list(names)
    found = [name for name in names if name.startswith(text.replace("_", "-").replace(" ", "-"))]
    if len(found) != 1:
        raise typer.BadParameter(f"{text!r} is not one of {', '.join(names)} or all", param_hint="--mode")
    return found
