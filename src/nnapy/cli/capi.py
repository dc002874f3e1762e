"""`nnapy capi`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from nnapy.cli.terminal import say


def capi(
    action: Annotated[Literal["build"], typer.Argument()],
    prefix: Annotated[Path, typer.Argument(help="The folder that gets lib/ and include/.")],
) -> None:
    """Build libneuralnetworks.so, its headers and its pkg-config file, for this Python environment."""
    import shlex

    from nnapy.capi.build import build

    library = build(prefix)
    say(f"Built {library}")
    search_path = shlex.quote(str(library.parent / "pkgconfig"))
    say(f"Flags for it: PKG_CONFIG_PATH={search_path} pkg-config --cflags --libs neuralnetworks")
