"""No command writes over a file that it reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from nnapy.graph import BadData
from nnapy.lazy import cached_attribute


class Sources:
    """The files that are read, under whatever name."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = list(paths)

    @cached_attribute
    def _by_identity(self) -> dict[tuple[int, int], Path]:
        return {_identity(path): path for path in self._paths if os.path.exists(path)}

    def check(self, path: Path) -> None:
        """Refuses a file to be written that is one of them, or that has no folder."""
        if not path.parent.is_dir():
            raise BadData(f"cannot write {path}: there is no folder {path.parent}")
        self.check_not_among(path)

    def check_not_among(self, path: Path) -> None:
        if path.exists() and (source := self._by_identity.get(_identity(path))):
            raise BadData(f"writing {path} would overwrite the input {source}: name another file")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
