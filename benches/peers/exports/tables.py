"""Small networks over rows of features, ids and points."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import Residual, floats, ids, model


@model("script", x=floats(1, 24))
def policy() -> nn.Module:
    hidden = [nn.Linear(24, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(64, 6), nn.Softmax(-1))


@model("dynamo", x=floats((32, 5), 784))
def mlp() -> nn.Module:
    hidden = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, 10))


@model("script", x=floats(64, 50))
def tabular() -> nn.Module:
    def block() -> nn.Module:
        return Residual(nn.BatchNorm1d(128), nn.Linear(128, 128), nn.Mish())

    return nn.Sequential(nn.Linear(50, 128), block(), block(), nn.Linear(128, 1), nn.Softplus())


@model("dynamo", dense=floats(128, 13), sparse=ids(2000, 128, 8))
class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.bottom = nn.Embedding(2000, 32), nn.Linear(13, 32)
        self.top = nn.Sequential(nn.Linear(113, 128), nn.ReLU(), nn.Linear(128, 1), nn.Sigmoid())

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = F.relu(self.bottom(dense))
        features = torch.cat([x[:, None], self.table(sparse)], 1)
        return self.top(torch.cat([x, (features @ features.mT).flatten(1)], 1))


@model("script", points=floats(2, 3, 512))
class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv1d(3, 64, 1), nn.ReLU(), nn.Conv1d(64, 256, 1), nn.BatchNorm1d(256)]
        self.each, self.out = nn.Sequential(*layers), nn.Linear(256, 40)

    def forward(self, points: Tensor) -> Tensor:
        return F.normalize(self.out(self.each(points).max(2).values))


@model("dynamo", x=floats(500, 32), edges=ids(500, 2, 3000))
class Graph(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.message, self.update = nn.Linear(32, 64), nn.Linear(96, 7)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        sent = F.relu(self.message(x))[edges[0]]
        received = x.new_zeros(500, 64).scatter_add(0, edges[1, :, None].expand(-1, 64), sent)
        return self.update(torch.cat([x, received], 1))


@model("script", x=floats(48, 96))
class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router, self.weights = nn.Linear(96, 8), nn.Parameter(torch.randn(8, 96, 96) / 10)

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.router(x).topk(2)
        gates = torch.zeros(48, 8).scatter(1, chosen, scores.softmax(1))
        return (torch.einsum("nd,edo->neo", x, self.weights).relu() * gates[:, :, None]).sum(1)


@model("dynamo", x=floats(1024, 3))
class Radiance(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        hidden = [nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
        self.layers = nn.Sequential(*hidden, nn.Linear(64, 4), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        angles = (x[:, :, None] * 2.0 ** torch.arange(8)).flatten(1)
        return self.layers(torch.cat([angles.sin(), angles.cos()], 1))
