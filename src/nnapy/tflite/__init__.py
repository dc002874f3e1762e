"""Runs .tflite models: LiteRT's Interpreter API, `load`, and the NNAPI delegate."""

from nnapy.tflite.custom import register_custom_op
from nnapy.tflite.delegate import NnApiDelegate, load_delegate
from nnapy.tflite.interpreter import Interpreter, OpResolverType
from nnapy.tflite.loaded import LoadedModel, load
from nnapy.tflite.signature_runner import SignatureRunner

__all__ = [
    "Interpreter", "LoadedModel", "NnApiDelegate", "OpResolverType", "SignatureRunner", "load",
    "load_delegate", "register_custom_op",
]  # fmt: skip
