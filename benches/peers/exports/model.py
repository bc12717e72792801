"""A model with its inputs, and how it becomes an ONNX file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

Build = Callable[[], nn.Module]
# An extent is fixed, or free. Then it has one value for each size, and the first is timed.
Extent = int | tuple[int, ...]


@dataclass
class Input:
    extents: tuple[Extent, ...]
    draw: Callable[[list[int]], Tensor]

    def at(self, size: int) -> Tensor:
        return self.draw([it if isinstance(it, int) else it[size] for it in self.extents])

    def free(self) -> dict[int, tuple[int, ...]]:
        return {axis: it for axis, it in enumerate(self.extents) if isinstance(it, tuple)}


def floats(*extents: Extent) -> Input:
    return Input(extents, torch.randn)


def ids(count: int, *extents: Extent) -> Input:
    return Input(extents, lambda shape: torch.randint(count, shape))


def mask(*extents: Extent) -> Input:
    """Ones, and then some padding."""

    def draw(shape: list[int]) -> Tensor:
        lengths = torch.randint(shape[1] // 2 + 1, shape[1] + 1, (shape[0], 1))
        return (torch.arange(shape[1]) < lengths).long()

    return Input(extents, draw)


@dataclass
class Model:
    build: Build
    inputs: dict[str, Input]
    # `script` or `dynamo`, or the repository on the hub that has the file.
    source: str

    def sizes(self) -> int:
        return max((len(it) for x in self.inputs.values() for it in x.free().values()), default=1)

    def draw(self, size: int, seed: int = 0) -> tuple[Tensor, ...]:
        torch.manual_seed(seed)
        return tuple(it.at(size) for it in self.inputs.values())

    def draw_off_kinks(self, module: nn.Module, size: int) -> tuple[Tensor, ...]:
        """The one of some draws that is farthest from the kinks, where rounding picks a slope.

        One such element can move ResNet-50's gradient by 1e-2, also between PyTorch's f32 and f64.
        """
        margins: list[float] = []

        def note(_: nn.Module, inputs: tuple[Tensor]) -> None:
            margins.append(float(inputs[0].abs().min() / inputs[0].std()))

        @torch.no_grad()
        def margin(inputs: tuple[Tensor, ...]) -> float:
            margins.clear()
            module(*inputs)
            return min(margins, default=0.0)

        kinks = [it for it in module.modules() if isinstance(it, nn.ReLU)]
        hooks = [it.register_forward_pre_hook(note) for it in kinks]
        inputs = max((self.draw(size, seed) for seed in range(64 if kinks else 1)), key=margin)
        for hook in hooks:
            hook.remove()
        return inputs

    def module(self) -> nn.Module:
        torch.manual_seed(0)
        module = self.build().eval()
        # An exporter merges equal weights, and drops a bias of zeros. Trained ones are neither.
        with torch.no_grad():
            for tensor in module.state_dict().values():
                if tensor.is_floating_point() and tensor.min() == tensor.max():
                    tensor.add_(torch.rand_like(tensor) * 0.2 - 0.1)
        return module

    def export(self, module: nn.Module, exporter: str, path: Path) -> None:
        # A free extent of 1 would be taken for a constant, and the last size has none.
        example, names = self.draw(self.sizes() - 1), list(self.inputs)
        free = [it.free() for it in self.inputs.values()]
        if exporter == "dynamo":
            shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free)
            settings = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
        else:
            axes = [{axis: "n" + "_".join(map(str, it)) for axis, it in x.items()} for x in free]
            settings = {"dynamic_axes": dict(zip(names, axes, strict=True)), "opset_version": 17}
        dynamo = exporter == "dynamo"
        torch.onnx.export(module, example, path, input_names=names, dynamo=dynamo, **settings)


MODELS: dict[str, Model] = {}


def model(source: str, **inputs: Input) -> Callable[[Build], Build]:
    """Lists a class or a function under its name."""

    def add(build: Build) -> Build:
        MODELS[build.__name__.lower()] = Model(build, inputs, source)
        return build

    return add


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Permute(nn.Module):
    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)
