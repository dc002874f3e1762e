"""`nnapy.Predictor`: a model as a function from photos, sounds and arrays to what it finds in them."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from nnapy.graph import Array, BadData
from nnapy.loading.loaded import LoadedModel, load
from nnapy.loading.source import Origin
from nnapy.predicting.inputs import Decoded, Group, Numbers, Sample, SampleReader
from nnapy.predicting.inputs.files import Given, Notify
from nnapy.predicting.inputs.images import image_layout
from nnapy.predicting.inputs.sound import SoundOptions
from nnapy.predicting.outputs import meaning_of
from nnapy.predicting.outputs.findings import ImageSizes
from nnapy.predicting.outputs.labels import GivenLabels
from nnapy.predicting.pipeline import overlapped
from nnapy.predicting.prediction import Prediction

_LOG = logging.getLogger("nnapy")


class Predictor:
    """The options are those of `nnapy run`. `notify` gets each note that the command would print."""

    def __init__(
        self,
        model: LoadedModel | Origin,
        *,
        labels: GivenLabels | None = None,
        top: int | None = None,
        threshold: float = 0.5,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        sample_rate: int | None = None,
        hop: float | None = None,
        state: Mapping[str, str] | None = None,
        notify: Notify = _LOG.info,
    ) -> None:
        if top is not None and top < 1:
            raise BadData(f"--top must be at least 1, not {top}")
        if math.isnan(threshold):
            raise BadData("--threshold must be a number")
        self.model = model if isinstance(model, LoadedModel) else load(model)
        self.meaning = meaning_of(self.model, labels, top, threshold)
        self.reader = SampleReader(
            self.model, notify, mean, std, SoundOptions(sample_rate, hop, state or None)
        )

    def __call__(self, *inputs: Given) -> Prediction:
        """The one result of a photo, an array or a short sound; or of one file for each of several inputs."""
        samples = list(islice(self._samples(self.reader.groups(inputs)), 2))
        if len(samples) != 1:
            raise BadData("the inputs make several runs, or none: iterate over `each(...)` for their results")
        return self._inference()(samples[0], samples[0].read())

    def each(self, *inputs: Given) -> Iterator[Prediction]:
        """A result for each file, frame and window, in order. That of a bad file has an `error`."""
        return self.results(self.reader.groups(inputs))

    def results(
        self, groups: Iterable[Group], interrupted: Callable[[], bool] = bool
    ) -> Iterator[Prediction]:
        """Files are decoded while the model runs. Once `interrupted()`, only the results that are ready."""
        infer = self._inference()
        samples = self._samples(groups)
        for sample, outcome in overlapped(
            samples, lambda s: (s, s.read()), lambda pair: infer(*pair), interrupted
        ):
            try:
                prediction = outcome.result()
            except Exception as error:
                prediction = _prediction(sample, {})._replace(error=error)
            yield prediction

    def _samples(self, groups: Iterable[Group]) -> Iterator[Sample]:
        return chain.from_iterable(map(self.reader.samples, groups))

    def _inference(self) -> Callable[[Sample, Decoded], Prediction]:
        """A function for samples that come in order. Only the windows of one sound affect each other."""
        net, previous = self.model, dict[str, Array]()

        def infer(sample: Sample, decoded: Decoded) -> Prediction:
            nonlocal previous
            values, photo = decoded
            if not sample.is_continuation:
                net.reset()
            elif not previous:
                raise BadData("the window before it failed")
            elif self.reader.sound:
                self.reader.sound.carry(previous, values, net.outputs)
            previous = {}
            previous = outputs = net.run(*values)
            shapes = [value.shape for value in values]
            layout = next(filter(None, map(image_layout, shapes)), None)
            size = (layout.width, layout.height) if layout else (1, 1)
            sizes = ImageSizes(photo.size if photo else size, size)
            items = self.meaning.findings(outputs, sizes) if self.meaning else ()
            return _prediction(sample, outputs)._replace(shapes=shapes, items=items, photo=photo)

        return infer


def _prediction(sample: Sample, outputs: dict[str, Array]) -> Prediction:
    return Prediction(
        sample.name, sample.files[0].path, sample.part, sample.seconds, sample.progress, outputs
    )
