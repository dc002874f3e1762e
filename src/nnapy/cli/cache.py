"""`nnapy cache`."""

from typing import Annotated, Literal

import typer

from nnapy.cache import DiskCache
from nnapy.cli.options import Json
from nnapy.cli.terminal import byte_size, print_json, say


def cache(action: Annotated[Literal["show", "clear"], typer.Argument()] = "show", json: Json = False) -> None:
    """Show or clear the cache of compiled models."""
    disk = DiskCache()
    if action == "clear":
        disk.clear()
    entries, problem = disk.entries(), disk.problem()
    size = sum(entry.size for entry in entries)
    if json:
        usage = {"entries": len(entries), "bytes": size, "max_bytes": disk.max_bytes}
        print_json({"folder": str(disk.folder), **usage, "problem": problem})
        return
    say(f"Folder:  {disk.folder}")
    say(f"Entries: {len(entries)}")
    say(f"Size:    {byte_size(size)} of {byte_size(disk.max_bytes)}")
    if problem:
        say(f"Nothing is being cached: {problem}")
