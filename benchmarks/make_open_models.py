# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["tensorflow-cpu"]
# ///
"""Writes Keras models whose batch, length or image size is open, with seeded noise for weights.

python benchmarks/make_open_models.py OUT_DIR
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

WORDS = 2000


def tokens(batch=None):
    return keras.Input((None,), batch, dtype="int32")


def efficientnet():
    model = keras.applications.EfficientNetB0(False, None, input_shape=(None, None, 3), pooling="avg")
    # Untrained statistics let the activations die away. With no momentum, one batch replaces them.
    for layer in filter(lambda layer: hasattr(layer, "moving_mean"), model.layers):
        layer.momentum = 0.0
    model(keras.random.normal((4, 96, 96, 3)), training=True)
    return model


def unet():
    x = image = keras.Input((None, None, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
        x = layers.MaxPool2D(padding="same")(skips[-1])
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, 2, "same", activation="relu")(x)
        x = layers.Lambda(cropped_like, skip.shape[1:])([x, skip])
        x = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(layers.concatenate([x, skip]))
    return keras.Model(image, layers.Conv2D(4, 1, activation="softmax")(x))


def cropped_like(pair):
    size = tf.shape(pair[1])
    return pair[0][:, : size[1], : size[2]]


def transformer():
    x = layers.Embedding(WORDS, 128)(ids := tokens())
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return keras.Model(ids, layers.Dense(16)(x))


def text_cnn():
    x = layers.Embedding(WORDS, 64)(ids := tokens())
    pooled = [layers.GlobalMaxPool1D()(layers.Conv1D(64, span, activation="relu")(x)) for span in (2, 3, 4)]
    return keras.Model(ids, layers.Dense(4, "softmax")(layers.concatenate(pooled)))


def tcn():
    x = layers.Conv1D(64, 1)(frames := keras.Input((None, 40)))
    for gap in (1, 2, 4, 8):
        x = layers.LayerNormalization()(
            x + layers.Conv1D(64, 3, 1, "causal", None, gap, activation="relu")(x)
        )
    return keras.Model(frames, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def tagger():
    x = layers.Embedding(WORDS, 48, mask_zero=True)(ids := tokens(batch=1))
    x = layers.Bidirectional(layers.LSTM(48, return_sequences=True))(x)
    return keras.Model(ids, layers.Dense(9, "softmax")(x))


def crnn():
    x = layers.Conv1D(96, 5, 2, "same", activation="relu")(frames := keras.Input((None, 40), 1))
    x = layers.GRU(64, return_sequences=True)(layers.LSTM(128, return_sequences=True)(x))
    return keras.Model(frames, layers.Dense(30)(x))


FORMS = {
    efficientnet: ("f32", "int8"),
    unet: ("f32", "int8"),
    transformer: ("f32", "dynamic"),
    text_cnn: ("f32",),
    tcn: ("f32",),
    tagger: ("f32",),
    crnn: ("f32",),
}


def converted(model, form):
    spec = tf.TensorSpec(model.input_shape, model.inputs[0].dtype)
    function = tf.function(lambda x: model(x), autograph=False).get_concrete_function(spec)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * (form != "f32")
    if form == "int8":
        images = np.random.default_rng(0).standard_normal((8, 1, 1, 96, 96, 3), np.float32)
        converter.representative_dataset = lambda: map(list, images)
    return converter.convert()


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for build, forms in FORMS.items():
        keras.utils.set_random_seed(0)
        model = build()
        for form in forms:
            Path(folder, f"{build.__name__}_{form}.tflite").write_bytes(converted(model, form))


if __name__ == "__main__":
    main(*sys.argv[1:])
