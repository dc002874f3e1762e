"""Every way to save a sound gives the model the same windows, and state passes between them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.tflite import tasks
from support.tflite.writer import Net, write

from nnapy import BadData, Predictor
from nnapy.predicting.inputs import recordings


def tone(rate=16000, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def saved(samples, name="sound.wav", rate=16000, subtype="FLOAT"):
    soundfile.write(name, samples, rate, subtype)
    return name


def heard(model, path, **options):
    model = model if isinstance(model, bytes) else write(model)
    return np.array([result.outputs["echo"] for result in Predictor(model, **options).each(path)])


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 16000, "PCM_16", 1),
        ("a.WAV", 44100, "PCM_24", 2),
        ("a.wav", 48000, "FLOAT", 6),
        ("a.wav", 8000, "PCM_U8", 1),
        ("a.flac", 22050, "PCM_16", 2),
        ("a.aiff", 16000, "PCM_16", 1),
    ],
)
def test_any_rate_depth_and_channels_give_the_same_windows(name, rate, subtype, channels):
    saved(tone(rate)[:, None].repeat(channels, axis=1), name, rate, subtype)
    bare = Path("bare")
    bare.write_bytes(Path(name).read_bytes())
    for path in (name, bare):
        windows = heard(tasks.echo([1, 1000]), path)
        assert windows.shape == (4, 1000)
        # The resampler rings where the tone starts and stops.
        error = np.abs(windows.ravel() - tone())[200:-200].max()
        assert error < (2 / 128 if subtype == "PCM_U8" else 1e-3)


def test_what_the_models_rate_cannot_hold_is_removed_and_not_folded_down():
    whistle = saved(np.sin(2 * np.pi * 15000 * np.arange(12000) / 48000), rate=48000)
    assert np.abs(heard(tasks.echo([1000]), whistle)[1:-1]).max() < 1e-3


@pytest.mark.parametrize("seed", range(30))
def test_windows_cover_the_sound_at_any_hop(seed, monkeypatch):
    length, hop, total, block = np.random.default_rng(seed).integers(1, [9, 12, 40, 15]).tolist()
    monkeypatch.setattr(recordings, "_BLOCK", block)
    samples = np.arange(1, total + 1) / 64
    found = list(recordings.windows(recordings.InputFile.at(Path(saved(samples))), 16000, 1, length, hop))
    starts = [at for at in range(0, total, hop) if at == 0 or at - hop + length < total]
    padded = np.pad(samples, (0, length))
    assert [window.samples.ravel().tolist() for window in found] == [
        padded[at:][:length].tolist() for at in starts
    ]
    assert [window.seconds for window in found] == [
        (at / 16000, min(at + length, total) / 16000) for at in starts
    ]
    assert [window.progress == 1 for window in found] == [False] * (len(starts) - 1) + [True]


def test_the_rate_and_the_channels_come_from_the_metadata():
    model = tasks.with_metadata(tasks.echo([1, 8]), [tasks.sound_metadata(8000, 2)])
    stereo = np.arange(8).reshape(4, 2) / 8
    assert heard(model, saved(stereo, rate=8000)).tolist() == [stereo.ravel().tolist()]
    assert len(heard(model, saved(stereo, rate=8000), sample_rate=16000)) == 2
    with pytest.raises(BadData, match="has 3 channels, but the model takes 2"):
        Predictor(model)(saved(np.zeros((4, 3))))


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (tasks.echo([4, 1]), [0.25, -0.25, 0, 0]),
        (tasks.echo([-1]), [0.25, -0.25]),
        (tasks.echo([1, 3, 2]), [0.5, 0, -1, 0.5, 0, 0]),
        (tasks.echo([1, 2, 3]), [0.5, -1, 0, 0, 0.5, 0]),
        (tasks.echo([-1, 3], "int16"), [8192, -8192, 0]),
        (tasks.echo([1, 3], "int8", scale=1 / 64, zero_point=3), [19, -13, 3]),
    ],
)
def test_layouts_and_types(net, expected):
    assert heard(net, saved([[0.5, 0], [-1, 0.5]])).tolist() == [expected]


@pytest.mark.parametrize(
    "net", [tasks.echo([1, 49, 10, 1]), tasks.echo([1, -1, 40]), tasks.echo([1, 9], "int32")]
)
def test_a_model_of_features_or_tokens_is_not_given_samples(net):
    with pytest.raises(BadData, match="not samples of sound"):
        heard(net, saved(tone()))


def counters(inputs, outputs):
    """Its k-th state grows by k + 1 in each window. The outputs are in the other order."""
    net = tasks.echo([1, 1000])
    for step, (before, after) in enumerate(zip(inputs, outputs, strict=True), 1):
        terms = [net.input([1, 3], name=before), net.constant(np.float32(step))]
        net.outputs.insert(0, net.op("ADD", terms, net.tensor([1, 3], name=after)))
    net.inputs.reverse()
    return write(net)


@pytest.mark.parametrize(
    ("inputs", "outputs", "state"),
    [
        (["input_3"], ["Identity_1"], None),
        (["h_in", "c_in"], ["next_h", "next_c"], None),
        (["state_1", "state_2"], ["out_state_1", "out_state_2"], None),
        (["input_1", "input_2"], ["output_2", "output_1"], {"input_1": "output_2"}),
    ],
)
def test_state_passes_between_windows_but_not_between_files(inputs, outputs, state):
    results = Predictor(counters(inputs, outputs), state=state).each(saved(tone()), saved(tone(), "b.wav"))
    counts = [[result.outputs[name][0, 0] for name in outputs] for result in results]
    assert counts == [[window, 2 * window][: len(inputs)] for window in (1, 2, 3, 4)] * 2


def test_states_that_cannot_be_told_apart_are_not_guessed():
    model = counters(["input_1", "input_2"], ["output_2", "output_1"])
    with pytest.raises(BadData, match="--state INPUT=OUTPUT"):
        Predictor(model).each(saved(tone()))
    with pytest.raises(BadData, match="--state input_1=echo must"):
        Predictor(model, state={"input_1": "echo"}).each(saved(tone()))


def test_variables_pass_between_windows_but_not_between_files():
    net = Net()
    ones = [net.constant(np.ones(shape, "f4")) for shape in ([1, 4], [1, 1])]
    inputs = [net.input([1, 4]), *ones, net.constant(np.float32([0])), net.tensor([1, 1], is_variable=True)]
    net.outputs = [net.op("RNN", inputs, net.tensor([1, 1], name="echo"))]
    results = Predictor(write(net)).each(saved(np.full(12, 0.25)), saved(np.full(8, 0.5), "b.wav"))
    assert [result.outputs["echo"].item() for result in results] == [1, 2, 3, 2, 4]


def test_an_input_of_one_integer_takes_the_rate():
    net = tasks.echo([4000, 1])
    net.outputs.append(net.op("CAST", [net.input([1], "int32")], net.tensor([1], name="rate")))
    assert Predictor(write(net), sample_rate=8000)(saved(tone())).outputs["rate"] == 8000


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"hop": 1e-9}, "one sample"), ({"hop": np.inf}, "one sample"), ({"sample_rate": 0}, "from 1 to")],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(BadData, match=cause):
        heard(tasks.echo([1000]), saved(tone()), **options)


def test_bad_files_are_named_and_the_rest_go_on():
    Path("sounds").mkdir()
    Path("sounds/a.wav").write_text("not a sound")
    saved(np.zeros(0), "sounds/b.wav")
    saved([np.nan], "sounds/c.wav")
    whole = Path(saved(np.random.default_rng(0).uniform(-1, 1, 200_000), "sounds/d.flac", subtype="PCM_16"))
    whole.write_bytes(whole.read_bytes()[:200_000])
    saved(tone(), "sounds/e.wav")
    Path("sounds/cover.jpg").touch()
    a, b, c, *early, cut, good = Predictor(write(tasks.echo([8000]))).each("sounds")
    assert "cannot be read" in str(a.error)
    assert "no sound" in str(b.error)
    assert "NaN" in str(c.error)
    assert {result.error for result in early} == {None}
    assert cut.input == f"sounds/d.flac#{len(early) + 1}"
    assert "cannot be read" in str(cut.error)
    assert (good.input, good.seconds, good.error) == ("sounds/e.wav", (0, 0.25), None)


def test_a_flac_that_does_not_state_its_length_is_read_whole():
    path = Path(saved(tone(), "a.flac", subtype="PCM_16"))
    expected, content = heard(tasks.echo([1000]), path), bytearray(path.read_bytes())
    content[22:26] = bytes(4)  # STREAMINFO's count of samples, which an encoder leaves 0 in a pipe
    path.write_bytes(content)
    np.testing.assert_array_equal(heard(tasks.echo([1000]), path), expected)
