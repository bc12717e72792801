"""The models of `cargo bench --bench onnx`. Importing a family adds its own to `MODELS`."""

from . import attention, images, real, sequences, tables
from .model import MODELS, Model

__all__ = ["MODELS", "Model", "attention", "images", "real", "sequences", "tables"]
