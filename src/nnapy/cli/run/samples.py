"""From the files and folders that a user names to the inputs of a model."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnapy.cli.run.files import InputFile, files_in
from nnapy.cli.run.images import Frames, ImageInput, Normalisation, default_normalisation, frame_count
from nnapy.cli.terminal import warn
from nnapy.graph import Array, BadData, Operand, limits
from nnapy.loading.loaded import LoadedModel


class Sample(NamedTuple):
    """The files for one run: one for each input of the model, or a single .npz."""

    files: tuple[InputFile, ...]
    # Set if it is one of several frames of its file.
    frames: Frames | None = None
    frame: int = 0

    @property
    def name(self) -> str:
        return ",".join(str(file.path) for file in self.files) + f"#{self.frame + 1}" * bool(self.frames)

    @property
    def is_archive(self) -> bool:
        return self.files[0].kind == "npz"


def find_samples(paths: Sequence[Path], inputs: Mapping[str, Operand]) -> list[Sample]:
    found = [file for path in paths for file in (files_in(path) if path.is_dir() else [path])]
    files = {path: InputFile.at(path) for path in dict.fromkeys(found)}
    archives = [file.kind == "npz" for file in files.values()]
    if len(inputs) == 1 or all(archives):
        return [sample for file in files.values() for sample in _by_frame(file)]
    if found != list(paths) or len(found) != len(inputs) or any(archives):
        raise BadData(
            f"the model has {len(inputs)} inputs ({', '.join(map(repr, inputs))}):"
            " give one file for each, in that order, or .npz files that hold them by name"
        )
    for file in files.values():
        if len(_by_frame(file)) > 1:
            warn(f"{file.path}: taking only its first frame, since the model has several inputs")
    return [Sample(tuple(files[path] for path in found))]


def _by_frame(file: InputFile) -> list[Sample]:
    try:
        count = frame_count(file.source) if file.kind == "image" else 1
    except Exception:  # It is reported when its turn comes, and the other files go on.
        count = 1
    frames = Frames(file.source, count) if count > 1 else None
    return [Sample((file,), frames, frame) for frame in range(count)]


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
                if name in self.images or file.kind != "image":
                    continue
                self.images[name] = ImageInput(operand, _normalisation(net, name, mean, std))
        if (mean or std) and not self.images:
            raise BadData("--mean and --std apply to images only: arrays are given to the model as they are")

    def read(self, sample: Sample) -> list[Array]:
        if sample.is_archive:
            return self._read_archive(sample.files[0])
        if sample.frames:
            (image,) = self.images.values()
            return [image.fitted(sample.frames.take(sample.frame, image.mode))]
        return [
            self._fitted(name, _read_array(file))
            if file.kind == "npy"
            else self.images[name].read(file.source)
            for name, file in zip(self._inputs, sample.files, strict=True)
        ]

    def _read_archive(self, file: InputFile) -> list[Array]:
        source = file.source
        try:
            archive = np.lib.npyio.NpzFile(
                source.open("rb") if isinstance(source, Path) else source, own_fid=True
            )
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


def _read_array(file: InputFile) -> Array:
    try:
        if file.content is not None:
            return np.lib.format.read_array(io.BytesIO(file.content), allow_pickle=False)
        # Mapping checks the header against the file's size before any memory is taken.
        return np.lib.format.open_memmap(file.path, "r")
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
