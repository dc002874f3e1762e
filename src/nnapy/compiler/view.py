"""The name by which `examples/gpu_pipeline.py` of 0.1.0 imports `RawBuffer`. Copies of it keep running."""

from nnapy.compiler.ir.view import RawBuffer as Buffer

__all__ = ["Buffer"]
