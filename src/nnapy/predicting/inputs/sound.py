"""From a window of sound to a model's inputs, and the state that passes from one window to the next."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Operand
from nnapy.loading.loaded import LoadedModel
from nnapy.predicting.inputs.files import InputFile

if TYPE_CHECKING:
    from nnapy.predicting.inputs.recordings import SoundWindow

USUAL_RATE = 16_000
_MOST_RATE = 768_000
# The words by which the names of a state's two ends differ.
_DIRECTIONS = {"in", "input", "inputs", "old", "prev", "previous", "out", "output", "outputs", "new", "next"}


class SoundOptions(NamedTuple):
    sample_rate: int | None = None
    # In seconds.
    hop: float | None = None
    # The output that gives each state input its next value.
    state: Mapping[str, str] | None = None


class _Layout(NamedTuple):
    time_axis: int
    channel_axis: int | None
    # None if the input takes any length.
    length: int | None


def _layout(net: LoadedModel, name: str) -> _Layout | None:
    """Samples lie along one axis. Any other has the length 1, or 2 for stereo."""
    operand, pattern = net.inputs[name], net.entry_point.inputs[name].pattern
    if not (operand.dtype.kind == "f" or operand.dtype == np.int16 or operand.quantization):
        return None
    long = [axis for axis, length in enumerate(pattern) if length and length > 2]
    pairs = [axis for axis, length in enumerate(pattern) if length == 2]
    unbounded = [axis for axis, length in enumerate(pattern) if length is None]
    if len(pairs) > 1 or len(long) > 1 or not (long or unbounded):
        return None
    axis = (long or unbounded)[-1]
    # Only the batch may be open too. Any other axis would count pixels, or frames of features.
    if set(unbounded) - {0, axis}:
        return None
    return _Layout(axis, pairs[0] if pairs else None, pattern[axis])


def takes_sound(net: LoadedModel) -> bool:
    return any(_layout(net, name) for name in net.inputs)


class SoundInput:
    """A model that takes samples in one input. Each other is a state, or takes the sample rate."""

    def __init__(self, net: LoadedModel, options: SoundOptions) -> None:
        self._inputs = net.inputs
        metadata = net.front_end.metadata()
        declared = {name: metadata.sound_format(place) for place, name in enumerate(net.inputs)}
        layouts = {name: layout for name in net.inputs if (layout := _layout(net, name))}
        if not layouts:
            found = ", ".join(map(str, net.inputs.values()))
            raise BadData(f"the model takes {found}, and not samples of sound; give it .npy or .npz files")

        def likelihood(name: str) -> tuple[bool, ...]:
            is_state = name in (options.state or ())
            return not is_state, bool(declared[name]), not _alike(net.inputs[name], net.outputs)

        self.name = max(layouts, key=likelihood)
        self._layout = layouts[self.name]
        rate, channels = declared[self.name] or (0, 0)
        self._is_rate_assumed = options.sample_rate is None and not rate
        self.rate = (rate or USUAL_RATE) if options.sample_rate is None else options.sample_rate
        if not 0 < self.rate <= _MOST_RATE:
            raise BadData(f"the sample rate must be from 1 to {_MOST_RATE:,}, not {self.rate}")
        self.length, self.channels = self._layout.length, 2
        if self._layout.channel_axis is None:  # Channels then alternate along the one axis.
            self.channels = channels or 1
            if self.length and self.length % self.channels:
                raise BadData(f"{net.inputs[self.name]} cannot hold the {channels} channels that it declares")
            self.length = self.length and self.length // self.channels
        self.hop = self._hop(options.hop)
        others = [name for name in net.inputs if name != self.name]
        self._rate_inputs = [name for name in others if _takes_rate(net, name, options.state or {})]
        self.state = _paired(
            [name for name in others if name not in self._rate_inputs], net, options.state or {}
        )

    def _hop(self, seconds: float | None) -> int:
        if seconds is None:
            return self.length or 0
        if self.length is None:
            raise BadData(
                "--hop does not apply: the model takes a sound of any length, so it gets all at once"
            )
        if not (math.isfinite(seconds * self.rate) and round(seconds * self.rate) > 0):
            raise BadData(f"--hop must be at least one sample, {1 / self.rate:g} s, not {seconds:g}")
        return round(seconds * self.rate)

    def windows(self, file: InputFile) -> Iterator["SoundWindow"]:
        from nnapy.predicting.inputs.recordings import windows  # its libraries are slow to import

        return windows(file, self.rate, self.channels, self.length, self.hop)

    def values(self, samples: Array) -> list[Array]:
        """All of the model's inputs, with each state at zero."""
        return [self._value(name, operand, samples) for name, operand in self._inputs.items()]

    def _value(self, name: str, operand: Operand, samples: Array) -> Array:
        if name != self.name:
            return operand.store(np.full(operand.dims, self.rate if name in self._rate_inputs else 0))
        time_axis, channel_axis, _ = self._layout
        if channel_axis is not None and channel_axis < time_axis:
            samples = samples.T
        if operand.dtype == np.int16 and operand.quantization is None:
            samples = (samples * 32768).round().clip(-32768, 32767)
        shape = [-1 if axis == time_axis else length for axis, length in enumerate(operand.dims)]
        return np.ascontiguousarray(operand.store(samples.reshape(shape)))

    def carry(self, outputs: Mapping[str, Array], values: list[Array], kinds: Mapping[str, Operand]) -> None:
        """Puts the state that one window gave among the `values` of the next."""
        for place, (name, operand) in enumerate(self._inputs.items()):
            if name in self.state:
                source, value = kinds[self.state[name]], outputs[self.state[name]]
                is_same = source.quantization == operand.quantization
                values[place] = value if is_same else operand.store(source.holding(value).real())

    def __str__(self) -> str:
        why = " (the model does not say; --sample-rate changes it)" * self._is_rate_assumed
        cut = "whole"
        if self.length:
            cut = f"in windows of {self.length / self.rate:g} s, one every {self.hop / self.rate:g} s"
        notes = [f"Sound is given at {self.rate} Hz{why}, {cut}"]
        notes += (f"{name!r} takes the rate" for name in self._rate_inputs)
        notes += (f"{name!r} takes the last window's {output!r}" for name, output in self.state.items())
        return "; ".join(notes)


def _alike(operand: Operand, among: Mapping[str, Operand]) -> list[str]:
    return [
        name for name, other in among.items() if (other.dtype, other.shape) == (operand.dtype, operand.shape)
    ]


def _takes_rate(net: LoadedModel, name: str, chosen: Mapping[str, str]) -> bool:
    operand = net.inputs[name]
    is_count = operand.size == 1 and operand.dtype in (np.int32, np.int64)
    return is_count and name not in chosen and not _alike(operand, net.outputs)


def _paired(states: list[str], net: LoadedModel, chosen: Mapping[str, str]) -> dict[str, str]:
    """Converters shuffle outputs, so order says nothing: a pair is alone in its shape, or named alike."""
    for name, output in chosen.items():
        if name not in states or output not in _alike(net.inputs[name], net.outputs):
            raise BadData(
                f"--state {name}={output} must name one of the inputs {states}, and an output of its type and"
                f" shape among {', '.join(map(str, net.outputs.values()))}"
            )
    pairs = dict(chosen)
    inputs = {name: net.inputs[name] for name in states if name not in chosen}
    outputs = {name: operand for name, operand in net.outputs.items() if name not in chosen.values()}
    for name, operand in inputs.items():
        alike = matches = _alike(operand, outputs)
        if len(alike) > 1 or len(_alike(operand, inputs)) > 1:
            matches = [output for output in alike if _stem(output) == _stem(name) != []]
        if len(matches) != 1 or matches[0] in pairs.values():
            advice = f"say which of {alike} continues it, with --state INPUT=OUTPUT"
            raise BadData(
                f"beside the sound, the model takes {operand}: "
                + (advice if alike else "no output continues it, so give all the inputs in a .npz file")
            )
        pairs[name] = matches[0]
    return pairs


def _stem(name: str) -> list[str]:
    """What "h_in" and "next_h" have in common. A number alone is only a position, and counts for nothing."""
    words = [word for word in re.findall(r"[^\W\d_]+|\d+", name.lower()) if word not in _DIRECTIONS]
    return [] if all(map(str.isdecimal, words)) else words
