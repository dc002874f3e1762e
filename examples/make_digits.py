"""Trains digits.tflite, and writes digits.txt and digit.png beside it. Needs TensorFlow and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository: 1,797 labelled images of 8 × 8 pixels.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SAMPLE_DIGIT = 7


def train(images, labels):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Input((8, 8, 1), name="image"),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Reshape((128,)),
            layers.Dense(len(NAMES), activation="softmax", name="scores"),
        ]
    )
    model.compile(tf.keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=25, verbose=0)
    return model


def quantize(model, images):
    image = tf.keras.Input((8, 8, 1), batch_size=1, name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(image, model(image)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images[:300])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main():
    tf.keras.utils.set_random_seed(0)
    digits = load_digits()
    # Dark ink on white paper, from 0 to 1.
    images = (1 - digits.images[..., None] / 16).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, digits.target, random_state=0)
    model = train(seen, seen_labels)
    accuracy = np.mean(model.predict(unseen, verbose=0).argmax(axis=1) == unseen_labels)
    print(f"accuracy on {len(unseen)} unseen images, before quantization: {accuracy:.1%}")

    (HERE / "digits.tflite").write_bytes(quantize(model, seen))
    (HERE / "digits.txt").write_text("\n".join(NAMES) + "\n")
    sample = np.round(unseen[unseen_labels == SAMPLE_DIGIT][0, :, :, 0] * 255).astype(np.uint8)
    Image.fromarray(sample).resize((64, 64), Image.Resampling.NEAREST).save(HERE / "digit.png")


if __name__ == "__main__":
    main()
