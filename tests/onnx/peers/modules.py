"""Small PyTorch models through both exporters, with PyTorch's values and gradients at two sizes."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from cases import write_call
from torch import Tensor, nn
from torch.nn import functional as F


class Of(nn.Module):
    """A function of one tensor, and the layers that it uses."""

    def __init__(self, function: Callable[[Any, Tensor], Tensor], **layers: Any) -> None:
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self, x)


def decoder(m: Any, ids: Tensor) -> Tensor:
    batch, length = ids.shape
    x = m.words(ids) + m.places(torch.arange(length))
    normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * m.scale
    q, k, v = m.qkv(normed).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
    q = torch.cat([-q[..., 2:], q[..., :2]], -1)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = m.norm(x + mixed.transpose(1, 2).reshape(batch, length, 8))
    return F.log_softmax(F.linear(F.gelu(x[:, -1]), m.words.weight), -1)


def unet(m: Any, x: Tensor) -> Tensor:
    top = F.silu(m.norm(m.first(F.pad(x, (1, 1, 1, 1), mode="reflect"))))
    low = F.leaky_relu(m.batch(F.max_pool2d(top, 2)))
    smooth = F.interpolate(low, size=top.shape[2:], mode="bilinear", align_corners=True)
    joined = torch.cat([m.up(low), smooth, F.interpolate(low, scale_factor=2.0)], 1)
    return m.last(joined * torch.sigmoid(joined.mean((2, 3), keepdim=True)))


def recurrent(m: Any, x: Tensor) -> Tensor:
    return m.gru(m.lstm(x)[0])[0].mean(0)


def warp(m: Any, x: Tensor) -> Tensor:
    grid = torch.tanh(m.flow(x)).permute(0, 2, 3, 1)
    y = F.grid_sample(x, grid, align_corners=False, padding_mode="border").flatten(2)
    best = F.normalize(y.topk(3).values, dim=-1).cumsum(1).clamp(-0.5, 0.9)
    return torch.einsum("bck,bcp->bkp", best, torch.where(y > 0, y, y.floor() + y.flip(2)))


def models() -> dict[str, tuple[nn.Module, list[Tensor]]]:
    embed, conv = nn.Embedding, nn.Conv2d
    words = dict(words=embed(11, 8), places=embed(16, 8), scale=nn.Parameter(torch.tensor(1.5)))
    ends = dict(first=conv(2, 4, 3), up=nn.ConvTranspose2d(4, 2, 2, 2), last=conv(10, 1, 1))
    images = [torch.randn(2, 2, 6, 8), torch.randn(3, 2, 10, 6)]
    return {
        "decoder": (
            Of(decoder, qkv=nn.Linear(8, 24), norm=nn.LayerNorm(8), **words),
            [torch.randint(11, (2, 5)), torch.randint(11, (3, 9))],
        ),
        "unet": (Of(unet, norm=nn.GroupNorm(2, 4), batch=nn.BatchNorm2d(4), **ends), images),
        "recurrent": (
            Of(recurrent, lstm=nn.LSTM(3, 4, bidirectional=True), gru=nn.GRU(8, 2)),
            [torch.randn(6, 2, 3), torch.randn(6, 3, 3)],
        ),
        "warp": (Of(warp, flow=conv(2, 2, 3, padding=1)), images),
    }


def write(folder: Path, name: str, model: nn.Module, xs: list[Tensor], opset: int | None) -> None:
    """With an opset it takes the first exporter, and with none the one that uses `torch.export`."""
    free = [axis for axis, (a, b) in enumerate(zip(xs[0].shape, xs[1].shape)) if a != b]  # noqa: B905
    how: dict[str, Any] = dict(input_names=["x"], output_names=["y"], verbose=False)
    if opset:
        how |= dict(dynamo=False, opset_version=opset, do_constant_folding=False)
        how |= dict(dynamic_axes={"x": free})
    else:
        how |= dict(dynamic_shapes=({axis: torch.export.Dim.DYNAMIC for axis in free},))
    path = folder / f"{name}.onnx"
    torch.onnx.export(model, (xs[0],), path, **how)
    # An exporter may replace a weight by a transposed copy, under a name of its own.
    stored = {tensor.name for tensor in onnx.load(path).graph.initializer}
    for call, x in enumerate(xs):
        variables = {name: it for name, it in model.named_parameters() if name in stored}
        if x.is_floating_point():
            variables["x"] = x.requires_grad_()
        y = model(x)
        seed = torch.randn_like(y)
        gradients = torch.autograd.grad(y, list(variables.values()), seed)
        groups = dict(given={"x": x.detach()}, expected={"y": y.detach()}, seed={"y": seed})
        gradient = dict(zip(variables, gradients, strict=True))
        arrays = {
            group: {name: it.numpy() for name, it in tensors.items()}
            for group, tensors in (groups | {"gradient": gradient}).items()
        }
        write_call(folder, name, call, 1e-4, 1e-4, **arrays)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    opsets = {"decoder": 14, "unet": 11, "recurrent": 13, "warp": 17}
    for name, (model, xs) in models().items():
        with torch.no_grad():
            # The exporters merge equal tensors, such as the ones that a norm starts with.
            for tensor in model.state_dict().values():
                if tensor.is_floating_point():
                    tensor += torch.rand_like(tensor) / 10
        write(folder, f"{name}_traced", model.eval(), xs, opsets[name])
        write(folder, f"{name}_exported", model, xs, None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
