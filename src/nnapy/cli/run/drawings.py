"""Where `nnapy run --draw` saves its pictures."""

import os
from collections.abc import Sequence
from pathlib import Path

from nnapy.cli.overwriting import Sources
from nnapy.graph import BadData
from nnapy.predicting.inputs import Group
from nnapy.predicting.prediction import Prediction
from nnapy.predicting.predictor import Predictor

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
_LOSSY, _QUALITY = (".jpg", ".jpeg", ".webp"), 90


class Drawings:
    """One file, or a folder that is laid out like the inputs. All is checked before the model runs."""

    def __init__(
        self, path: Path, predictor: Predictor, groups: Sequence[Group], many: bool, sources: Sources
    ) -> None:
        if predictor.meaning is None:
            raise BadData(
                "--draw needs a model that gives objects, a mask or classes, and nothing shows that this one"
                " does; if it gives a score for each class, name those with --labels"
            )
        photos = [group[0].path for group in groups if any(file.kind == "image" for file in group)]
        if not photos:
            raise BadData("--draw needs images among the inputs")
        self._path, self._sources = path, sources
        self._is_folder = path.is_dir() or not (path.suffix[1:].isalpha() or path.exists())
        self._saved: set[Path] = set()
        self._root = os.path.commonpath([os.path.dirname(os.path.abspath(photo)) for photo in photos])
        if not self._is_folder:
            self._check_file(many)
        sources.check(path)
        for photo in photos if self._is_folder else ():
            sources.check_not_among(self._destination(photo, None))

    def _check_file(self, many: bool) -> None:
        if self._path.suffix.lower() not in _SUFFIXES:
            raise BadData(
                f"--draw takes a folder, or a file that ends in {', '.join(_SUFFIXES)}: not {self._path}"
            )
        if many:
            raise BadData(f"{self._path} can hold only one picture: give --draw a folder for several")

    def _destination(self, photo: Path, part: int | None) -> Path:
        name = os.path.relpath(photo, self._root) + f"#{part}" * bool(part)
        return self._path / (name if name.lower().endswith(_SUFFIXES) else f"{name}.png")

    def save(self, result: Prediction) -> None:
        if result.photo is None:
            return
        path = self._path
        if self._is_folder:
            path = self._destination(result.path, result.part)
            while path in self._saved:  # As a.gif and a.gif.png would be.
                path = path.with_name(f"{path.name}.png")
            self._saved.add(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._sources.check(path)
        else:
            self._check_file(many=result.part is not None)
        result.draw().save(path, quality=_QUALITY if path.suffix.lower() in _LOSSY else None)
