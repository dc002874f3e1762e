"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from nnapy.graph import BadData

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Threads = Annotated[int, typer.Option(min=1, help="Threads for each run of the model.")]
DeviceNames = Annotated[
    list[str] | None, typer.Option("--device", metavar="NAME", help="Use this device; may be repeated.")
]
SignatureKey = Annotated[str | None, typer.Option(metavar="KEY", help="Which of the model's signatures.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="1,224,224,3", help="An input's shape; repeat it for each input, in order."
    ),
]
PixelMean = Annotated[
    str | None,
    typer.Option(metavar="M[,M,M]", help="A pixel, from 0 to 255, becomes (pixel - mean) / std."),
]
PixelStd = Annotated[
    str | None,
    typer.Option(
        metavar="S[,S,S]",
        help="Without --mean and --std, pixels span the whole range of an 8-bit input. Any other input"
        " takes the values in the model's metadata, or else 127.5 and 127.5.",
    ),
]


def numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return list(map(float, text.split(","))) if text else None
    except ValueError:
        raise BadData(f"{option} takes numbers with commas between them, not {text!r}") from None
