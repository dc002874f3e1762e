"""Writes a transformer encoder of BERT-mini's size, as float32 and int8. It needs tensorflow-cpu.

python benchmarks/make_encoder.py OUT_DIR
"""

import sys
from pathlib import Path

import keras
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "shared" / "tools"))
from make_models import convert

LENGTH, WIDTH, HEADS, BLOCKS = 160, 256, 4, 4


def encoder():
    keras.utils.set_random_seed(0)
    x = tokens = keras.Input(batch_shape=(1, LENGTH, WIDTH))
    for _ in range(BLOCKS):
        x = keras.layers.LayerNormalization()(
            x + keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x)
        )
        hidden = keras.layers.Dense(4 * WIDTH, activation="gelu")(x)
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(WIDTH)(hidden))
    return keras.Model(tokens, x)


if __name__ == "__main__":
    samples = np.random.default_rng(0).uniform(-1, 1, (4, LENGTH, WIDTH)).astype(np.float32)
    for kind, calibration in ("f32", None), ("int8", samples):
        Path(sys.argv[1], f"encoder_{LENGTH}_{kind}.tflite").write_bytes(convert(encoder(), calibration))
