"""From files to the inputs of a model's runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from nnapy.graph import Array, BadData
from nnapy.loading.loaded import LoadedModel
from nnapy.predicting.inputs.arrays import read_archive, read_array
from nnapy.predicting.inputs.files import Given, InputFile, Kind, Notify, find_files
from nnapy.predicting.inputs.images import ImageInput, Normalisation, default_normalisation
from nnapy.predicting.inputs.photos import Frames, Photo, frame_count, photo_of
from nnapy.predicting.inputs.sound import SoundInput, SoundOptions, takes_sound

# The files that are read together: one for each input of the model, or one that serves them all.
Group: TypeAlias = tuple[InputFile, ...]
Numbers: TypeAlias = float | Sequence[float]


class Decoded(NamedTuple):
    values: list[Array]
    # The first among them that came from an image.
    photo: Photo | None = None


class Sample(NamedTuple):
    """One run. Any thread may `read` it, once."""

    files: Group
    read: Callable[[], Decoded]
    # Which frame or window it is, from 1, if its file has several.
    part: int | None = None
    progress: float = 1.0
    seconds: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        return ",".join(str(file.path) for file in self.files) + f"#{self.part}" * bool(self.part)

    @property
    def is_continuation(self) -> bool:
        return self.seconds is not None and self.part not in (None, 1)


class SampleReader:
    def __init__(
        self,
        net: LoadedModel,
        notify: Notify,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        sound: SoundOptions | None = None,
    ) -> None:
        self._net, self._notify, self._sound_options = net, notify, sound or SoundOptions()
        self._normalisation = None
        if mean is not None or std is not None:
            self._normalisation = Normalisation(_numbers(mean, 0), _numbers(std, 1))
        self._images: dict[str, ImageInput] = {}
        self.sound: SoundInput | None = None

    def groups(self, given: Sequence[Given]) -> list[Group]:
        """Finds the files, and raises if the model cannot take their kinds."""
        names = list(self._net.inputs)
        media: Kind = "sound" if takes_sound(self._net) else "image"
        files = find_files(given, {"npy", "npz", media}, self._notify)
        serves_all = [file.kind in ("npz", "sound") for file in files]
        if len(names) == 1 or all(serves_all):
            groups: list[Group] = [(file,) for file in {_identity(file): file for file in files}.values()]
        elif len(files) != len(names) or any(serves_all) or any(file.is_found for file in files):
            raise BadData(
                f"the model has {len(names)} inputs ({', '.join(map(repr, names))}):"
                " give one file for each, in that order, or .npz files that hold them by name"
            )
        else:
            groups = [tuple(files)]
        for group in groups:
            for name, file in zip(names, group, strict=False):
                self._prepare(name, file.kind)
        if self._normalisation and not self._images:
            raise BadData("--mean and --std apply to images only: arrays are given to the model as they are")
        if self._sound_options != SoundOptions() and not self.sound:
            raise BadData("--sample-rate, --hop and --state apply to sounds only")
        return groups

    def _prepare(self, name: str, kind: Kind) -> None:
        if kind == "sound" and not self.sound:
            self.sound = SoundInput(self._net, self._sound_options)
            self._notify(str(self.sound))
        elif kind == "image" and name not in self._images:
            operand, normalisation = self._net.inputs[name], self._normalisation
            if normalisation is None:
                declared = self._net.front_end.metadata().normalization(list(self._net.inputs).index(name))
                normalisation = default_normalisation(operand, Normalisation(*declared) if declared else None)
            self._images[name] = ImageInput(operand, normalisation)
            self._notify(str(self._images[name]))

    def samples(self, group: Group) -> Iterator[Sample]:
        """At least one. A fault in a file is raised when its sample is read, so that other files go on."""
        part = 0
        try:
            for sample in (
                self._windows(group, self.sound)
                if group[0].kind == "sound" and self.sound
                else self._frames(group)
            ):
                part = sample.part or 0
                yield sample
        except Exception as error:
            yield Sample(group, partial(_raise, error), part + 1 if part else None)

    def _windows(self, group: Group, sound: SoundInput) -> Iterator[Sample]:
        def read(samples: Array) -> Decoded:
            return Decoded(sound.values(samples))

        for part, (samples, seconds, progress) in enumerate(sound.windows(group[0]), 1):
            is_alone = part == progress == 1
            yield Sample(group, partial(read, samples), None if is_alone else part, progress, seconds)

    def _frames(self, group: Group) -> Iterator[Sample]:
        counts = [frame_count(file) if file.kind == "image" else 1 for file in group]
        if len(counts) == 1 < counts[0]:
            frames = Frames(group[0], counts[0])
            for frame in range(counts[0]):
                yield Sample(
                    group, partial(self._read_frame, frames, frame), frame + 1, (frame + 1) / counts[0]
                )
            return
        for file, count in zip(group, counts, strict=True):
            if count > 1:
                self._notify(f"{file.path}: taking only its first frame, since the model has several inputs")
        yield Sample(group, partial(self._read, group))

    def _read_frame(self, frames: Frames, number: int) -> Decoded:
        (image,), photo = self._images.values(), frames.take(number)
        return Decoded([image.read(photo)], photo)

    def _read(self, group: Group) -> Decoded:
        if group[0].kind == "npz":
            return Decoded(read_archive(group[0], self._net))
        files = dict(zip(self._net.inputs, group, strict=True))
        photos = {name: photo_of(file) for name, file in files.items() if file.kind == "image"}
        values = [
            self._images[name].read(photos[name]) if name in photos else read_array(file, self._net, name)
            for name, file in files.items()
        ]
        return Decoded(values, next(iter(photos.values()), None))


def _identity(file: InputFile) -> object:
    """A path that is named twice is run once. An object is run as often as it is given."""
    return file.path if isinstance(file.content, bytes | None) else id(file)


def _numbers(given: Numbers | None, default: float) -> tuple[float, ...]:
    return tuple(map(float, np.atleast_1d(default if given is None else given)))


def _raise(error: Exception) -> NoReturn:
    raise error
