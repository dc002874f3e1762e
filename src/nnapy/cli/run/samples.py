"""From the files and folders that a user names to the inputs of a model."""

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnapy.cli.run.images import ImageInput, Normalisation, default_normalisation
from nnapy.cli.terminal import warn
from nnapy.graph import Array, BadData, Operand, limits
from nnapy.loading.loaded import LoadedModel

_ARRAY_SUFFIXES = {".npy", ".npz"}
# HEIC and JPEG XL cannot be read, but such photos are to be reported and not passed over.
_IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".jxl", ".mpo", ".pbm",
    ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip


class Sample(NamedTuple):
    """The files for one run: one for each input of the model, or a single .npz."""

    files: tuple[Path, ...]

    @property
    def name(self) -> str:
        return ",".join(map(str, self.files))

    @property
    def is_archive(self) -> bool:
        return self.files[0].suffix.lower() == ".npz"


def find_samples(paths: Sequence[Path], inputs: Mapping[str, Operand]) -> list[Sample]:
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    singles = [Sample((file,)) for file in dict.fromkeys(files)]
    if len(inputs) == 1 or all(sample.is_archive for sample in singles):
        return singles
    if files != list(paths) or len(files) != len(inputs) or any(sample.is_archive for sample in singles):
        raise BadData(
            f"the model has {len(inputs)} inputs ({', '.join(map(repr, inputs))}):"
            " give one file for each, in that order, or .npz files that hold them by name"
        )
    return [Sample(tuple(files))]


def _files_in(folder: Path) -> list[Path]:
    visible = list(_visible_files(folder))
    usable = [file for file in visible if file.suffix.lower() in _ARRAY_SUFFIXES | _IMAGE_SUFFIXES]
    if not usable:
        raise BadData(f"{folder} holds no images, .npy or .npz files")
    if others := len(visible) - len(usable):
        warn(f"{folder}: passing over {others} files that are not named as images or arrays")
    return usable


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=lambda error: warn(f"nnapy: {error}")):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if not file.is_fifo())


class SampleReader:
    """Turns samples into a model's inputs. Any number of threads may call `read`."""

    def __init__(
        self, net: LoadedModel, samples: Sequence[Sample], mean: str | None, std: str | None
    ) -> None:
        self._inputs = net.inputs
        self._ports = net.entry_point.inputs
        self.images: dict[str, ImageInput] = {}
        for sample in samples:
            for (name, operand), file in zip(net.inputs.items(), sample.files, strict=False):
                if name in self.images or file.suffix.lower() in _ARRAY_SUFFIXES:
                    continue
                self.images[name] = ImageInput(operand, _normalisation(net, name, mean, std))
        if (mean or std) and not self.images:
            raise BadData("--mean and --std apply to images only: arrays are given to the model as they are")

    def read(self, sample: Sample) -> list[Array]:
        if sample.is_archive:
            return self._read_archive(sample.files[0])
        return [
            self._fitted(name, _read_array(file))
            if file.suffix.lower() == ".npy"
            else self.images[name].read(file)
            for name, file in zip(self._inputs, sample.files, strict=True)
        ]

    def _read_archive(self, path: Path) -> list[Array]:
        try:
            archive = np.lib.npyio.NpzFile(path.open("rb"), own_fid=True)
        except zipfile.BadZipFile:
            raise BadData("not a .npz file") from None
        with archive:
            names = list(self._inputs)
            keys = archive.files if len(archive.files) == len(names) == 1 else names
            if sorted(archive.files) != sorted(keys):
                raise BadData(f"it holds the arrays {archive.files}, but the model's inputs are {names}")
            for member in archive.zip.infolist() if archive.zip else ():
                limits.TENSOR_BYTES.check(member.file_size, repr(member.filename))
            return [self._fitted(name, archive[key]) for name, key in zip(names, keys, strict=True)]

    def _fitted(self, name: str, array: Array) -> Array:
        """`array`, if it differs from the input only in its batch and in axes that the model leaves open."""
        operand, given = self._inputs[name], f"{array.dtype.name}{list(array.shape)}"
        if operand.dims == (1, *array.shape):
            array = array[None]
        wanted = operand._replace(shape=self._ports[name].pattern)
        fits = array.ndim == operand.rank and wanted.admits((*operand.dims[:1], *array.shape[1:]))
        is_text = array.dtype.kind == operand.dtype.kind == "S"
        if not fits or not (is_text or array.dtype.name == operand.dtype.name):
            raise BadData(f"the model's input is {wanted._replace(name=name)}, but the file holds {given}")
        return np.array(array, array.dtype.newbyteorder("="), order="C")


def _read_array(path: Path) -> Array:
    try:
        # Mapping checks the header against the file's size before any memory is taken.
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise BadData(f"not a .npy file of numbers ({error})") from None


def _normalisation(net: LoadedModel, name: str, mean: str | None, std: str | None) -> Normalisation:
    if mean or std:
        return Normalisation(_numbers("--mean", mean or "0"), _numbers("--std", std or "1"))
    declared = net.front_end.normalization(list(net.inputs).index(name))
    return default_normalisation(net.inputs[name], Normalisation(*declared) if declared else None)


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise BadData(f"{option} takes numbers with commas between them, not {text!r}") from None
