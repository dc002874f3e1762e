"""The names that `tf.lite` keeps in `tf.lite.experimental`."""

from nnapy.tflite.delegate import load_delegate
from nnapy.tflite.interpreter import OpResolverType


class experimental:
    OpResolverType = OpResolverType
    load_delegate = staticmethod(load_delegate)
