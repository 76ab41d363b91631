"""A trained model as an ONNX file, from raw columns to predictions (see docs/export.md)."""

from hebelnet.export.model import write_onnx

__all__ = ["write_onnx"]
