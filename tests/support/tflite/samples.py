"""Seeded inputs for a whole model. A network that is shown noise gives much the same answer each time."""

import numpy as np
from PIL import Image


def samples(interpreter, count, photo=None):
    """`count` lists of inputs. Images are parts of the photo at the path `photo`, if there is one."""
    rng, image = np.random.default_rng(0), photo and Image.open(photo)
    inputs = [(tuple(each["shape"]), np.dtype(each["dtype"])) for each in interpreter.get_input_details()]
    return [[_sample(rng, shape, dtype, image) for shape, dtype in inputs] for _ in range(count)]


def _sample(rng, shape, dtype, image):
    if dtype == np.int32:
        return rng.integers(0, 1000, shape, dtype)
    if image and len(shape) == 4 and (shape[0], shape[3]) == (1, 3):
        box = np.concatenate([rng.uniform(0, 0.45, 2), rng.uniform(0.55, 1, 2)]) * (2 * image.size)
        shares = np.asarray(image.resize(shape[2:0:-1], box=tuple(box)))[None] / 255
    else:
        shares = 0.5 + rng.uniform(0.1, 1) * rng.uniform(-0.5, 0.5, shape)
    bounds = (-1, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(np.interp(shares, (0, 1), bounds)).astype(dtype)
