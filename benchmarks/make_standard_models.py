# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["tensorflow-cpu"]
# ///
"""Writes well-known architectures as float32 and as fully int8 .tflite files, with seeded noise for weights.

    python benchmarks/make_standard_models.py OUT_DIR NAME[:SIZE] ...

NAME is a class of `keras.applications`, for images of SIZE pixels a side, or Encoder, a transformer as
large as BERT-mini for SIZE tokens. SIZE is 224 by default.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from make_fresh_models import converter_for, samples

WIDTH, HEADS, BLOCKS = 256, 4, 4


def encoder(length):
    x = tokens = keras.Input((length, WIDTH), batch_size=1)
    for _ in range(BLOCKS):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(x)))
    return keras.Model(tokens, x)


def classifier(name, side):
    image = keras.Input((side, side, 3), batch_size=1)
    body = getattr(keras.applications, name)(
        weights=None, input_shape=image.shape[1:], classifier_activation=None
    )
    model = keras.Model(image, body(image))
    # Untrained statistics let the activations die away. With no momentum, one batch replaces them.
    for layer in filter(lambda layer: hasattr(layer, "moving_mean"), body.layers):
        layer.momentum = 0.0
    body(np.concatenate([sample for (sample,) in samples(model)]), training=True)
    return model


def main(folder, *requests):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for request in requests:
        name, size, *_ = *request.split(":"), 224
        keras.utils.set_random_seed(0)
        model = encoder(int(size)) if name == "Encoder" else classifier(name, int(size))
        for form in ("f32", "int8"):
            converter = converter_for(model, form)
            if form == "int8":
                converter.inference_input_type = converter.inference_output_type = tf.int8
            Path(folder, f"{name.lower()}_{size}_{form}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main(*sys.argv[1:])
