"""Small networks over images and volumes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import Permute, Residual, floats, model


def conv(
    inputs: int,
    outputs: int,
    size: int = 3,
    stride: int = 1,
    groups: int = 1,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> nn.Module:
    filters = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(filters, nn.BatchNorm2d(outputs), activation())


def head(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


@model("script", x=floats((8, 3), 1, 28, 28))
def lenet() -> nn.Module:
    features = [nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5)]
    layers = [nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)]
    return nn.Sequential(*features, nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), *layers)


@model("dynamo", x=floats(4, 3, 32, 32))
def vgg() -> nn.Module:
    stages = [(conv(a, b), conv(b, b), nn.MaxPool2d(2)) for a, b in [(3, 32), (32, 64), (64, 128)]]
    layers = [nn.Flatten(), nn.Linear(2048, 128), nn.ReLU(), nn.Linear(128, 10), nn.Softmax(1)]
    return nn.Sequential(*sum(stages, ()), *layers)


@model("script", x=floats(1, 3, 64, 64))
def resnet() -> nn.Module:
    def block(width: int) -> nn.Module:
        both = Residual(conv(width, width), conv(width, width, activation=nn.Identity))
        return nn.Sequential(both, nn.ReLU())

    later = [conv(16, 32, stride=2), block(32), conv(32, 64, stride=2), block(64)]
    return nn.Sequential(conv(3, 16), block(16), *later, head(64))


@model("dynamo", x=floats(2, 3, 56, 56))
def resnext() -> nn.Module:
    def block() -> nn.Module:
        return Residual(conv(128, 128, 1), conv(128, 128, groups=16), conv(128, 128, 1))

    return nn.Sequential(conv(3, 128, stride=2), block(), block(), head(128))


@model("script", x=floats(1, 3, (96, 80), (96, 112)))
def mobilenet() -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        wide, kind = 6 * inputs, Residual if stride == 1 else nn.Sequential
        return kind(
            conv(inputs, wide, 1, activation=nn.ReLU6),
            conv(wide, wide, 3, stride, wide, nn.ReLU6),
            conv(wide, outputs, 1, activation=nn.Identity),
        )

    blocks = [block(16, 24, 2), block(24, 24, 1), block(24, 32, 2), block(32, 32, 1)]
    return nn.Sequential(conv(3, 16, stride=2, activation=nn.Hardswish), *blocks, head(32))


@model("dynamo", x=floats(2, 3, 64, 64))
def squeeze_excite() -> nn.Module:
    class Gate(nn.Sequential):
        def forward(self, x: Tensor) -> Tensor:
            return x * super().forward(x.mean((2, 3), keepdim=True)).sigmoid()

    def block() -> nn.Module:
        gate = Gate(nn.Conv2d(128, 8, 1), nn.SiLU(), nn.Conv2d(8, 128, 1))
        wide = [conv(32, 128, 1, activation=nn.SiLU), conv(128, 128, 5, 1, 128, nn.SiLU)]
        return Residual(*wide, gate, conv(128, 32, 1, activation=nn.Identity))

    return nn.Sequential(conv(3, 32, stride=2, activation=nn.SiLU), block(), block(), head(32))


@model("script", x=floats(1, 3, 112, 112))
def convnext() -> nn.Module:
    def block() -> nn.Module:
        mlp = [nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)]
        depthwise = nn.Conv2d(64, 64, 7, padding=3, groups=64)
        return Residual(depthwise, Permute(0, 2, 3, 1), *mlp, Permute(0, 3, 1, 2))

    return nn.Sequential(nn.Conv2d(3, 64, 4, 4), block(), block(), head(64))


@model("dynamo", x=floats(1, 64, 28, 28))
class Inception(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        wide = [nn.Sequential(conv(64, 24, 1), conv(24, 32, size)) for size in (3, 5)]
        pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(64, 16, 1))
        self.branches, self.rest = nn.ModuleList([conv(64, 32, 1), *wide, pooled]), head(112)

    def forward(self, x: Tensor) -> Tensor:
        return self.rest(torch.cat([branch(x) for branch in self.branches], 1))


@model("script", x=floats(2, 3, 32, 32))
def densenet() -> nn.Module:
    class Layer(nn.Sequential):
        def forward(self, x: Tensor) -> Tensor:
            return torch.cat([x, super().forward(x)], 1)

    def layer(width: int) -> nn.Module:
        return Layer(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 16, 3, padding=1))

    return nn.Sequential(conv(3, 32), layer(32), layer(48), layer(64), nn.AvgPool2d(2), head(80))


@model("dynamo", x=floats(1, 3, 64, 64))
def shufflenet() -> nn.Module:
    class Unit(nn.Sequential):
        def forward(self, x: Tensor) -> Tensor:
            kept, changed = x.chunk(2, 1)
            both = torch.cat([kept, super().forward(changed)], 1)
            return both.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)

    units = [Unit(conv(48, 48, 1), conv(48, 48, groups=48), conv(48, 48, 1)) for _ in range(3)]
    return nn.Sequential(conv(3, 96, stride=2), nn.MaxPool2d(3, 2, 1), *units, head(96))


@model("script", x=floats(1, 3, 128, 128))
class Detector(nn.Module):
    """A feature pyramid, whose boxes are decoded."""

    def __init__(self) -> None:
        super().__init__()
        widths = [(3, 16), (16, 32), (32, 64), (64, 64)]
        self.down = nn.ModuleList(conv(*it, stride=2, activation=nn.SiLU) for it in widths)
        self.merge, self.boxes = conv(128, 64, activation=nn.LeakyReLU), nn.Conv2d(64, 45, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down[2](self.down[1](self.down[0](x)))
        coarse = self.down[3](fine)
        fine = self.merge(torch.cat([fine, F.interpolate(coarse, scale_factor=2.0)], 1))
        levels = [self.boxes(it).flatten(2).unflatten(1, (3, 15)) for it in (fine, coarse)]
        centre, size, rest = torch.cat(levels, 3).transpose(2, 3).sigmoid().split([2, 2, 11], 3)
        return torch.cat([centre * 2 - 0.5, (size * 2) ** 2, rest], 3).flatten(1, 2)


@model("dynamo", x=floats(1, 1, (64, 50), (64, 70)))
def superresolution() -> nn.Module:
    first = [nn.Conv2d(1, 64, 5, padding=2), nn.PReLU(64), nn.Conv2d(64, 32, 3, padding=1)]
    return nn.Sequential(*first, nn.ReLU(), nn.Conv2d(32, 9, 3, padding=1), nn.PixelShuffle(3))


@model("script", x=floats(1, 3, 64, 64))
def style_transfer() -> nn.Module:
    def layer(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
        filters = [nn.ReflectionPad2d(size // 2), nn.Conv2d(inputs, outputs, size, stride)]
        return nn.Sequential(*filters, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    down = [layer(3, 16, 7, 1), layer(16, 32, 3, 2), Residual(layer(32, 32, 3, 1))]
    return nn.Sequential(*down, nn.Upsample(scale_factor=2), layer(32, 16, 3, 1), conv(16, 3))


@model("dynamo", x=floats(4, 64, 1, 1))
def generator() -> nn.Module:
    def up(inputs: int, outputs: int, *steps: int) -> list[nn.Module]:
        return [nn.ConvTranspose2d(inputs, outputs, 4, *steps), nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = [*up(64, 128), *up(128, 64, 2, 1), *up(64, 32, 2, 1)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(32, 3, 4, 2, 1), nn.Tanh())


@model("script", x=floats(1, 64, 32, 32), time=floats(1, 32))
class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Linear(32, 64)
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, 64), nn.SiLU(), nn.Conv2d(64, 64, 3, padding=1))
            for _ in range(2)
        )

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return x + self.second(self.first(x) + self.time(F.silu(time))[:, :, None, None])


@model("dynamo", x=floats(1, 3, 96, 96))
def segmenter() -> nn.Module:
    dilated = [Residual(nn.Conv2d(48, 48, 3, 1, rate, rate), nn.ELU()) for rate in (2, 4)]
    scores = [nn.Conv2d(48, 12, 1), nn.Upsample(scale_factor=4, mode="bilinear"), nn.LogSoftmax(1)]
    return nn.Sequential(conv(3, 24, stride=2), conv(24, 48, stride=2), *dilated, *scores)


@model("script", x=floats(1, 1, 16, 32, 32))
def volumes() -> nn.Module:
    first = [nn.Conv3d(1, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU(), nn.MaxPool3d(2)]
    last = [nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, 4)]
    return nn.Sequential(*first, nn.Conv3d(16, 32, 3, padding=1), nn.ReLU(), *last)


@model("script", x=floats(2, 8, 48, 48))
class Warp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.flow = nn.Sequential(conv(8, 16), nn.Conv2d(16, 2, 3, padding=1), nn.Tanh())

    def forward(self, x: Tensor) -> Tensor:
        return F.grid_sample(x, self.flow(x).permute(0, 2, 3, 1), align_corners=False)
