"""Runs .tflite models: LiteRT's Interpreter API and the NNAPI delegate."""

from typing import TYPE_CHECKING

from nnapy.lazy import exporter

if TYPE_CHECKING:
    from nnapy.tflite.convert.custom import register_custom_op as register_custom_op
    from nnapy.tflite.delegate import Delegate as Delegate
    from nnapy.tflite.delegate import NnApiDelegate as NnApiDelegate
    from nnapy.tflite.delegate import load_delegate as load_delegate
    from nnapy.tflite.interpreter import Interpreter as Interpreter
    from nnapy.tflite.interpreter import InterpreterWithCustomOps as InterpreterWithCustomOps
    from nnapy.tflite.interpreter import OpResolverType as OpResolverType
    from nnapy.tflite.interpreter.signature_runner import SignatureRunner as SignatureRunner
    from nnapy.tflite.interpreter.spellings import experimental as experimental
else:
    __getattr__ = exporter(__name__, {
        "nnapy.tflite.convert.custom": ["register_custom_op"],
        "nnapy.tflite.delegate": ["Delegate", "NnApiDelegate", "load_delegate"],
        "nnapy.tflite.interpreter": ["Interpreter", "InterpreterWithCustomOps", "OpResolverType"],
        "nnapy.tflite.interpreter.spellings": ["experimental"],
        "nnapy.tflite.interpreter.signature_runner": ["SignatureRunner"],
    })  # fmt: skip
