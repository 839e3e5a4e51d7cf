"""Small models that use what a graph can hold. As a script, it exports Everything to a path."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.export import Dim
from torch.utils.checkpoint import checkpoint


def filled(model: Any) -> Any:
    """Gives it the same weights in every version of PyTorch."""
    for number, weight in enumerate(model.parameters()):
        weight.data = (torch.arange(weight.numel()) * 1.7 + number).sin().view_as(weight) / 2
    return model


class Halves(NamedTuple):
    left: torch.Tensor
    right: torch.Tensor


class Everything(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.mix = nn.Linear(4, 4)
        self.head = nn.Linear(4, 7)
        self.head.weight = self.embed.weight
        self.frozen = nn.Parameter(torch.ones(4), requires_grad=False)
        self.register_buffer("places", torch.arange(50), persistent=False)
        self.shift = torch.arange(4.0)

    def forward(self, ids: torch.Tensor, more: Any, gain: float, *, mask: torch.Tensor) -> Any:
        rows, length = ids.shape
        x = self.embed(ids) * self.frozen + self.shift + torch.tensor([0.5, 0, 0, -1])
        x = x + self.places[:length, None].float().sin() + torch.ones(rows, length, 4)
        with torch.no_grad():
            target = self.mix(x)
        with torch.autocast("cpu", enabled=False):
            x = self.mix(x) + target.tanh() + x.detach().cos()
        x = torch.cond(self.frozen.sum() > 0, torch.sin, torch.cos, (x,))
        scores = (x @ x.mT).masked_fill(~mask[:, None], torch.finfo(torch.float32).min)
        x = scores.softmax(-1) @ x + more["bias"][:, None] * gain
        pairs = more["pairs"][0].view(rows, -1, 2).amax(2).sum(1) / (length * 3 // 2)
        logits = self.head(x[:, :, torch.tensor([1, 0, 3, 2])]) + pairs[:, None, None]
        return {"logits": logits, "rest": (Halves(*x.split(2, -1)), [x.max(-1)[1]], None, length)}


def everything_inputs(rows: int, length: int) -> tuple[tuple[Any, ...], dict[str, torch.Tensor]]:
    more = {"bias": torch.randn(rows, 4), "pairs": [torch.randn(rows, 2 * length)]}
    mask = torch.arange(length) < torch.randint(1, length + 1, (rows, 1))
    return (torch.randint(7, (rows, length)), more, 0.5), {"mask": mask}


def export_everything(path: Path) -> None:
    name = "features.Halves"
    torch.utils._pytree._register_namedtuple(Halves, serialized_type_name=name)
    rows, length = Dim("rows"), Dim("length", max=20)
    shapes = {
        "ids": {0: rows, 1: length},
        "more": {"bias": {0: rows}, "pairs": [{0: rows, 1: 2 * Dim("pairs", min=3, max=30)}]},
        "gain": None,
        "mask": {0: rows, 1: length},
    }
    model = filled(Everything())
    program = torch.export.export(model, *everything_inputs(3, 5), dynamic_shapes=shapes)
    torch.export.save(program, path)


def normalizer() -> Any:
    """training_test.cc has the same of LibTorch's layers."""
    layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.5), nn.Linear(6, 3)
    return filled(nn.Sequential(*layers))


class Recurrent(nn.Module):
    """For TorchScript: a tied weight, a list of weights, constants, and a buffer that it assigns."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 7)
        self.head.weight = self.embed.weight
        self.shift = torch.arange(4.0)
        self.calls: torch.Tensor
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():
            self.calls = self.calls + 1
        ramp = torch.arange(ids.size(1), dtype=torch.float32, device=torch.device("cpu"))
        return self.head(self.lstm(self.embed(ids) + ramp[:, None].sin() + self.shift)[0])


class EvenOnly(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * 2 if x.size(1) % 2 == 0 else x * 3


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: torch.Tensor) -> torch.Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> torch.Tensor:
        return -gradient


class Adversary(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return Reverse.apply(x)


class Unchanged(Reverse):
    @staticmethod
    def forward(_: Any, x: torch.Tensor) -> torch.Tensor:
        return x


def reverse(x: torch.Tensor) -> torch.Tensor:
    return Reverse.apply(x)


class Route(nn.Linear):
    """Takes one of several ways from an input to its layer."""

    def __init__(self, way: str) -> None:
        super().__init__(4, 1)
        self.way, self.inner = way, nn.Tanh()

    def apply(self, x: Any) -> Any:
        return self.inner(x)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = super().forward(x)
        if self.way == "helper":
            return reverse(x)
        if self.way == "unchanged":
            return Unchanged.apply(x)
        if self.way == "reentrant":
            return checkpoint(self.inner, x, use_reentrant=True)
        return self.apply(x).squeeze()


class Difference(nn.Module):
    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return source - target


if __name__ == "__main__":
    export_everything(Path(sys.argv[1]))
