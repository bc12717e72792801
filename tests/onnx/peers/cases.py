"""Writes the cases that `cases.rs` runs: a model, and a file of tensors for each call of it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import save_file

Arrays = dict[str, Any]


def write_model(folder: Path, name: str, model: Any) -> None:
    onnx.save(model, folder / f"{name}.onnx")


def write_call(
    folder: Path, name: str, call: int, rtol: float, atol: float, **groups: Arrays
) -> None:
    """The groups are `given` and `expected`, and for gradients `seed` and `gradient`."""
    tensors = {
        f"{group}:{key}": np.array(array, order="C")
        for group, arrays in groups.items()
        for key, array in arrays.items()
    }
    tolerances = {"rtol": str(rtol), "atol": str(atol)}
    save_file(tensors, folder / f"{name}.{call}.safetensors", tolerances)


def run(model: Any, given: Arrays) -> Arrays:
    """What ONNX Runtime gives for a model or its path, with no rewrites of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, enable_fallback=False)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, given), strict=True))
