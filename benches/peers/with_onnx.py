"""The peers' side of `cargo bench --bench onnx`: with_onnx.py EXPORTER FOLDER.

list        answers with the models' names
load NAME   fills FOLDER/NAME, if that is stale; answers with the number of sizes
runtime     answers with the seconds of a call of ONNX Runtime, at the first size
eager       the same for PyTorch

A folder has `model.onnx`, and `N.safetensors` for each size. That has the inputs, and ONNX
Runtime's `result`. The last also has a `seed`, and PyTorch's gradients from it, as `grad.NAME`.
"""

import shutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import onnx
import onnxruntime
import torch
from exports import MODELS
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from torch import Tensor

TURN_SECONDS = 0.1
FEWEST_CALLS = 3


def turn(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Peers:
    def __init__(self, name: str, exporter: str, folder: Path) -> None:
        self.model, self.folder = MODELS[name], folder
        self.module, self.file = self.model.module(), self.folder / "model.onnx"
        self.inputs = self.model.draw(0)
        if not (self.case(self.model.sizes() - 1).exists() and self.opens()):
            self.export(exporter)
            if not self.opens():
                raise ValueError(f"ONNX Runtime and PyTorch differ on {name}")
            for size in range(self.model.sizes()):
                self.write_case(size)

    def case(self, size: int) -> Path:
        return self.folder / f"{size}.safetensors"

    def export(self, exporter: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        source = self.model.source
        if "/" in source:
            shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), self.file)
        else:
            self.model.export(self.module, source if exporter == "own" else exporter, self.file)

    def opens(self) -> bool:
        """Tells whether the file computes what the module does."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        self.session = onnxruntime.InferenceSession(self.file, options)
        found, expected = self.result(self.inputs), self.module(*self.inputs)
        return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max())

    def feed(self, inputs: tuple[Tensor, ...]) -> dict[str, object]:
        return {name: x.numpy() for name, x in zip(self.model.inputs, inputs, strict=True)}

    def result(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return torch.from_numpy(self.session.run(None, self.feed(inputs))[0])

    def write_case(self, size: int) -> None:
        is_last = size == self.model.sizes() - 1
        inputs = self.model.draw_off_kinks(self.module, size) if is_last else self.model.draw(size)
        tensors = dict(zip(self.model.inputs, inputs, strict=True), result=self.result(inputs))
        if is_last:
            tensors["seed"] = torch.randn_like(tensors["result"])
            tensors |= self.gradients(inputs, tensors["seed"])
        save_file({name: x.contiguous().clone() for name, x in tensors.items()}, self.case(size))

    def gradients(self, inputs: tuple[Tensor, ...], seed: Tensor) -> dict[str, Tensor]:
        """Those of the inputs, and of the weights that the exporter has at most transposed."""
        inputs = tuple(x.clone().requires_grad_(x.is_floating_point()) for x in inputs)
        self.module(*inputs).backward(seed)
        found = {name: x.grad for name, x in zip(self.model.inputs, inputs, strict=True)}
        weights = [(it, it.grad) for it in self.module.parameters() if it.grad is not None]
        weights += [(it.T, gradient.T) for it, gradient in weights if it.dim() == 2]
        for initializer in onnx.load(self.file).graph.initializer:
            values = torch.from_numpy(onnx.numpy_helper.to_array(initializer).copy())
            same = (gradient for it, gradient in weights if torch.equal(it, values))
            found[initializer.name] = next(same, None)
        self.module.zero_grad()
        return {f"grad.{name}": it for name, it in found.items() if it is not None}

    def seconds(self, side: str) -> float:
        run, feed, module, inputs = (
            self.session.run,
            self.feed(self.inputs),
            self.module,
            self.inputs,
        )
        with torch.inference_mode():
            seconds = (
                turn(lambda: run(None, feed))
                if side == "runtime"
                else turn(lambda: module(*inputs))
            )
        rest()
        return seconds


def rest() -> None:
    """Waits until the threads of the side that has just run have stopped spinning."""
    while True:
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.002:
            return


def main() -> None:
    warnings.simplefilter("ignore")
    exporter, folders = sys.argv[1:]
    print("ready", flush=True)
    for line in sys.stdin:
        command, _, name = line.strip().partition(" ")
        # The exporters print their progress.
        with redirect_stdout(sys.stderr):
            if command == "list":
                answer = " ".join(MODELS)
            elif command == "load":
                peers = Peers(name, exporter, Path(folders, name))
                answer = str(peers.model.sizes())
                rest()
            else:
                answer = str(peers.seconds(command))
        print(answer, flush=True)


if __name__ == "__main__":
    main()
