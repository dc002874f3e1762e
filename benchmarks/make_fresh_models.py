# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["tensorflow-cpu"]
# ///
"""Converts five Keras models to .tflite, each as float32, dynamic-range and int8.

    python benchmarks/make_fresh_models.py OUT_DIR [NAME ...]

The weights are seeded noise, so the models measure speed and agreement with LiteRT, not accuracy.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

VOCABULARY = 1000
# The length that calibration gives an axis of variable length.
SAMPLE_LENGTH = 48


class Positions(layers.Layer):
    """Adds a learned vector for each position of a sequence of any length."""

    def build(self, shape):
        self.table = self.add_weight(shape=(512, shape[-1]), initializer="uniform")

    def call(self, x):
        return x + self.table[: keras.ops.shape(x)[1]]


def transformer():
    tokens = keras.Input((None,), batch_size=1, dtype="int32")
    x = Positions()(layers.Embedding(VOCABULARY, 128)(tokens))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(16)(x))


def lstm(unroll=False):
    frames = keras.Input((32, 40), batch_size=1)
    x = layers.LSTM(128, return_sequences=True, unroll=unroll)(frames)
    x = layers.LSTM(128, unroll=unroll)(x)
    return keras.Model(frames, layers.Dense(12)(x))


def unet():
    def block(x, filters):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu", kernel_initializer="he_normal")(
                x
            )
        return x

    image = x = keras.Input((96, 96, 3), batch_size=1)
    skips = []
    for filters in (16, 32, 64):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 128)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(3, 1)(x))


def wavenet():
    """Gated, dilated, causal convolutions over a waveform."""
    audio = keras.Input((1024, 1), batch_size=1)
    x = layers.Conv1D(32, 3, padding="causal")(audio)
    for rate in (1, 2, 4, 8, 16):
        signal, gate = (
            layers.Conv1D(32, 3, padding="causal", dilation_rate=rate, activation=activation)(x)
            for activation in ("tanh", "sigmoid")
        )
        x = x + layers.Conv1D(32, 1)(signal * gate)
    return keras.Model(audio, layers.Dense(8)(layers.AveragePooling1D(16)(x)))


def convnext():
    """Large depthwise kernels, layer normalization and GELU, then a pixel shuffle."""
    image = keras.Input((128, 128, 3), batch_size=1)
    x = layers.Conv2D(48, 4, strides=4)(image)
    for _ in range(3):
        y = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
        x = x + layers.Dense(48)(layers.Dense(192, "gelu")(y))
    x = layers.Lambda(lambda y: tf.nn.depth_to_space(y, 2), output_shape=(64, 64, 12))(x)
    return keras.Model(image, layers.Conv2D(3, 3, padding="same")(layers.UpSampling2D()(x)))


MODELS = {build.__name__: build for build in (transformer, lstm, unet, wavenet, convnext)}


def samples(model):
    rng = np.random.default_rng(0)
    shape = [length or SAMPLE_LENGTH for length in model.input.shape]
    low, high = (0, VOCABULARY) if model.input.dtype == "int32" else (-1, 1)
    return ([rng.uniform(low, high, shape).astype(model.input.dtype)] for _ in range(8))


def converter_for(model, form):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "f32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "int8":
        converter.representative_dataset = lambda: samples(model)
    return converter


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        for form in ("f32", "dynamic", "int8"):
            keras.utils.set_random_seed(0)
            # TensorFlow's calibration dies on the WHILE loop that an LSTM otherwise becomes.
            model = lstm(unroll=True) if (name, form) == ("lstm", "int8") else MODELS[name]()
            path = folder / f"{name}_{form}.tflite"
            path.write_bytes(converter_for(model, form).convert())
            print(path, file=sys.stderr)


if __name__ == "__main__":
    main()
