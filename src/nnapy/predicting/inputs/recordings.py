"""Sound files as windows of samples. A file of any length is held only a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from nnapy.graph import Array, BadData, limits
from nnapy.predicting.inputs.files import InputFile

# About how many samples are read, or come out of the resampler, at once.
_BLOCK = 1 << 16


class SoundWindow(NamedTuple):
    # A row for each instant and a column for each channel, from −1 to 1.
    samples: Array
    # Where it starts and ends in the file, without the silence that fills the last.
    seconds: tuple[float, float]
    # The share of the file that it completes, which is 1 only for the last.
    progress: float


def windows(file: InputFile, rate: int, channels: int, length: int | None, hop: int) -> Iterator[SoundWindow]:
    """Windows of `length` samples that start `hop` apart and cover the sound; or all of it, as one."""
    with _opened(file) as sound:
        expected = sound.frames * rate / sound.samplerate
        blocks = _resampled(sound, rate, channels)
        cuts = _cut(blocks, length, hop) if length else _whole(blocks)
        current = next(cuts, None)
        if current is None:
            raise BadData("it holds no sound")
        while current:
            (start, samples), current = current, next(cuts, None)
            end = start + len(samples)
            if length and len(samples) < length:
                samples = np.pad(samples, ((0, length - len(samples)), (0, 0)))
            progress = end / (max(expected, end) + 1) if current else 1.0
            yield SoundWindow(samples, (start / rate, end / rate), progress)


class _Forwards(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise it seeks after each read, which fails in a FLAC that was written to a pipe."""
        return False


@contextmanager
def _opened(file: InputFile) -> Iterator[soundfile.SoundFile]:
    try:
        with (
            file.open() as stream,
            _Forwards(stream.fileno() if file.content is None else stream, closefd=False) as sound,
        ):
            yield sound
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BadData(f"cannot be read as a WAV, FLAC, Ogg, MP3 or AIFF sound: {cause}") from None


def _resampled(sound: soundfile.SoundFile, rate: int, channels: int) -> Iterator[Array]:
    if 1 not in (channels, sound.channels) and channels != sound.channels:
        raise BadData(f"it has {sound.channels} channels, but the model takes {channels}")
    resampler = soxr.ResampleStream(sound.samplerate, rate, channels) if rate != sound.samplerate else None
    count = max(min(_BLOCK, _BLOCK * sound.samplerate // rate), 1)
    while True:
        block = sound.read(count, "float32", always_2d=True)
        if not np.isfinite(block).all():
            raise BadData("it holds samples that are NaN or infinite")
        is_last = not len(block)
        if sound.channels != channels:
            block = block.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        yield resampler.resample_chunk(block, is_last) if resampler else block
        if is_last:
            return


def _whole(blocks: Iterable[Array]) -> Iterator[tuple[int, Array]]:
    held, size = [], 0
    for block in blocks:
        held.append(block)
        limits.TENSOR_BYTES.check(size := size + block.nbytes, "the sound")
    if size:
        yield 0, np.concatenate(held)


def _cut(blocks: Iterable[Array], length: int, hop: int) -> Iterator[tuple[int, Array]]:
    """Each window with its start. The last is short, if the others leave some samples out."""
    held: Array | None = None
    # Where `held` and the next window start, and where the latest ended.
    offset = start = covered = 0
    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        while start + length <= offset + len(held):
            yield start, held[start - offset :][:length]
            start, covered = start + hop, start + length
        spent = min(start - offset, len(held))
        held, offset = held[spent:], offset + spent
    if held is not None and len(held) and offset + len(held) > covered:
        yield start, held
