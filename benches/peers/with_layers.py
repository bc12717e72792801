"""PyTorch's side of `cargo bench --bench layers`. It answers as `gallery/twins/serve.py` does."""

import sys
from itertools import pairwise
from pathlib import Path

import serve
import torch
import torch.nn.functional as F
from safetensors.torch import load
from torch import Tensor, nn

max_pool, avg_pool, adaptive_avg_pool = F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d
gelu, hard_swish, softmax, cross_entropy = F.gelu, F.hardswish, F.softmax, F.cross_entropy
nearest, linear, attention = F.interpolate, F.linear, F.scaled_dot_product_attention


def conv(x: Tensor, w: Tensor, *settings: int) -> Tensor:
    return getattr(F, f"conv{x.dim() - 2}d")(x, w, None, *settings)


def conv_transpose(x: Tensor, w: Tensor, *settings: int) -> Tensor:
    return getattr(F, f"conv_transpose{x.dim() - 2}d")(x, w, None, *settings)


def bilinear(x: Tensor, side: int, aligned: int) -> Tensor:
    return F.interpolate(x, side, mode="bilinear", align_corners=bool(aligned))


def bicubic(x: Tensor, side: int) -> Tensor:
    return F.interpolate(x, side, mode="bicubic")


def batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, gain, bias, training=True)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias)


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-5)


def group_norm(x: Tensor, gain: Tensor, bias: Tensor, groups: int) -> Tensor:
    return F.group_norm(x, groups, gain, bias)


def swi_glu(a: Tensor, b: Tensor) -> Tensor:
    return F.silu(a) * b


def top_k(x: Tensor, k: int) -> Tensor:
    return x.topk(k).values


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    return F.embedding(ids, table)


def filters(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = filters(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = filters(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        shortcut = [filters(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.conv1, self.bn1 = filters(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.blocks = nn.Sequential(*(Block(*pair) for pair in pairwise(widths)))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class Network(serve.Entry):
    """ResNet-18 with its channels last, which is PyTorch's fastest layout."""

    def __init__(self, trains: bool, path: str) -> None:
        tensors, self.model = load(Path(path).read_bytes()), ResNet().train(trains)
        self.images = tensors.pop("images").clone(memory_format=torch.channels_last)
        self.labels = tensors.pop("labels")
        self.model.load_state_dict(tensors)
        self.model.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3, 0.9, fused=True)
        self.step()
        self.expected, _ = self.step()

    def step(self) -> tuple[list[Tensor], tuple[float, float]]:
        start = serve.now()
        with torch.inference_mode(not self.model.training):
            result = self.model(self.images)
        if self.model.training:
            self.optimizer.zero_grad()
            result = F.cross_entropy(result, self.labels)
            result.backward()
            self.optimizer.step()
        seconds = serve.now() - start
        return [result.detach()], (seconds, seconds)


def make(call: str, path: str) -> serve.Entry:
    if call in ("inference", "training"):
        return Network(call == "training", path)
    return serve.Entry(call, path, sys.modules[__name__])


if __name__ == "__main__":
    serve.main(make)
