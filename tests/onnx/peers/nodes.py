"""ONNX's own node cases, in the default domain over plain tensors.

Each is written to `plain`, and to `constant` with its inputs as constants, which the host computes
with where it can.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from cases import write_call, write_model
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

NAMES = "FLOAT FLOAT16 BFLOAT16 DOUBLE INT8 INT16 INT32 INT64 UINT8 BOOL"
TYPES = {getattr(TensorProto, name) for name in NAMES.split()}


def named(ports: Any, values: Any) -> dict[str, Any]:
    def array(value: Any) -> Any:
        return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)

    return {port.name: array(value) for port, value in zip(ports, values, strict=True)}


def main(root: Path) -> None:
    for kind in ("plain", "constant"):
        (root / kind).mkdir()
    warnings.simplefilter("ignore")
    for case in collect_testcases(None):
        graph = case.model.graph
        types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
        if "expanded" in case.name or not types <= TYPES or any(it.domain for it in graph.node):
            continue
        inputs, outputs = case.data_sets[0]
        given, expected = named(graph.input, inputs), named(graph.output, outputs)
        if case.name.startswith("test_dft_inverse"):
            # ONNX expects 2e-7 where the result is 0, having rounded to complex64 on the way.
            exact = np.fft.ifft(given["x"].astype(np.float64) @ [1, 1j], axis=1)
            expected = {"y": np.stack([exact.real, exact.imag], -1).astype(np.float32)}
        plain, constant = root / "plain", root / "constant"
        write_model(plain, case.name, case.model)
        write_call(plain, case.name, 0, case.rtol, case.atol, given=given, expected=expected)
        del graph.input[:]
        for name, array in given.items():
            value = numpy_helper.from_array(array)
            graph.node.insert(0, helper.make_node("Constant", [], [name], value=value))
        write_model(constant, case.name, case.model)
        write_call(constant, case.name, 0, case.rtol, case.atol, expected=expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
