"""Runs each model in ONNX Runtime on the `x` of the file beside it, and expects its `y`."""

import sys
from pathlib import Path

import numpy as np
from cases import run
from safetensors.numpy import load_file

for path in map(Path, sys.argv[1:]):
    call = load_file(path.with_suffix(".safetensors"))
    np.testing.assert_allclose(run(path, {"x": call["x"]})["y"], call["y"], rtol=1e-5, atol=1e-5)
