"""No command writes over a file that it reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from nnapy.graph import BadData


def check_not_source(path: Path, sources: Iterable[Path]) -> None:
    """Refuses a file to be written that is also read, under whatever name, or that has no folder."""
    if not path.parent.is_dir():
        raise BadData(f"cannot write {path}: there is no folder {path.parent}")
    for source in sources if path.exists() else ():
        if os.path.exists(source) and path.samefile(source):
            raise BadData(f"writing {path} would overwrite the input {source}: name another file")
