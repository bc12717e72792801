"""Small recurrent and convolutional networks over sequences."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import Permute, Residual, floats, ids, model


@model("script", words=ids(1000, 4, (32, 21)))
class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.out = nn.Embedding(1000, 64), nn.Linear(128, 5)
        self.layers = nn.LSTM(64, 128, 2, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.out(self.layers(self.table(words))[0][:, -1])


@model("script", x=floats(1, 50, 40))
class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.GRU(40, 96, batch_first=True, bidirectional=True)
        self.out = nn.Linear(192, 29)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.layer(x)[0]).log_softmax(-1)


@model("dynamo", x=floats(2, 16, (256, 100)))
def temporal() -> nn.Module:
    def block(rate: int) -> nn.Module:
        causal = [nn.ConstantPad1d((2 * rate, 0), 0.0), nn.Conv1d(48, 96, 3, dilation=rate)]
        return Residual(*causal, nn.GLU(1))

    return nn.Sequential(nn.Conv1d(16, 48, 1), *map(block, (1, 2, 4, 8)), nn.Conv1d(48, 1, 1))


@model("script", x=floats(1, 1, 16000))
def keywords() -> nn.Module:
    def stage(inputs: int, outputs: int, *window: int) -> list[nn.Module]:
        filters = nn.Conv1d(inputs, outputs, *window)
        return [filters, nn.BatchNorm1d(outputs), nn.ReLU(), nn.MaxPool1d(4)]

    stages = [*stage(1, 32, 80, 16), *stage(32, 32, 3), *stage(32, 64, 3)]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 35))


@model("dynamo", x=floats(1, 40, 64))
def vocoder() -> nn.Module:
    def stage(width: int) -> list[nn.Module]:
        wide = Residual(nn.LeakyReLU(0.1), nn.Conv1d(width // 2, width // 2, 7, 1, 9, 3))
        return [nn.LeakyReLU(0.1), nn.ConvTranspose1d(width, width // 2, 8, 4, 2), wide]

    last = [nn.Conv1d(32, 1, 7, padding=3), nn.Tanh()]
    return nn.Sequential(nn.Conv1d(40, 128, 7, padding=3), *stage(128), *stage(64), *last)


@model("dynamo", words=ids(5000, 8, 48))
class TextCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.out = nn.Embedding(5000, 64), nn.Linear(192, 2)
        self.filters = nn.ModuleList(nn.Conv1d(64, 64, size) for size in (3, 4, 5))

    def forward(self, words: Tensor) -> Tensor:
        x = self.table(words).transpose(1, 2)
        return self.out(torch.cat([F.relu(it(x)).amax(2) for it in self.filters], 1))


@model("script", x=floats(2, 64, 96))
def mixer() -> nn.Module:
    def mlp(width: int) -> list[nn.Module]:
        return [nn.Linear(width, 2 * width), nn.GELU("tanh"), nn.Linear(2 * width, width)]

    def block() -> list[nn.Module]:
        tokens = Residual(nn.LayerNorm(96), Permute(0, 2, 1), *mlp(64), Permute(0, 2, 1))
        return [tokens, Residual(nn.LayerNorm(96), *mlp(96))]

    return nn.Sequential(*block(), *block())
