"""The DARTS search net for CIFAR-10, in PyTorch's own layers."""

import re

import torch
from torch import Tensor, nn

NODES = 4
CELLS = 8
CHANNELS = 16


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, affine=False)


class Separable(nn.Sequential):
    """ReLU, depthwise, pointwise and BatchNorm, once for each stride."""

    def __init__(self, channels: int, size: int, strides: list[int], dilation: int = 1) -> None:
        super().__init__()
        for i, stride in enumerate(strides):
            padding = size // 2 * dilation
            self.add_module(f"relu{i}", nn.ReLU())
            self.add_module(
                f"depthwise{i}",
                nn.Conv2d(
                    channels, channels, size, stride, padding, dilation, channels, bias=False
                ),
            )
            self.add_module(f"pointwise{i}", nn.Conv2d(channels, channels, 1, bias=False))
            self.add_module(f"norm{i}", norm(channels))


class Adapter(nn.Module):
    """ReLU, a 1x1 convolution and BatchNorm; with a stride, a factorised reduction."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.pointwise0 = nn.Conv2d(inputs, outputs // stride, 1, stride, bias=False)
        self.pointwise1 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False) if stride == 2 else None
        self.norm = norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        if self.pointwise1 is None:
            return self.norm(self.pointwise0(x))
        return self.norm(torch.cat([self.pointwise0(x), self.pointwise1(x[:, :, 1:, 1:])], 1))


class MixedOp(nn.Module):
    """Like Tutti, it does not compute the zeros of `none`."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.max_pool_3x3 = nn.Sequential(nn.MaxPool2d(3, stride, 1), norm(channels))
        self.avg_pool_3x3 = nn.Sequential(
            nn.AvgPool2d(3, stride, 1, count_include_pad=False), norm(channels)
        )
        self.skip_connect = Adapter(channels, channels, 2) if stride == 2 else nn.Identity()
        self.sep_conv_3x3 = Separable(channels, 3, [stride, 1])
        self.sep_conv_5x5 = Separable(channels, 5, [stride, 1])
        self.dil_conv_3x3 = Separable(channels, 3, [stride], dilation=2)
        self.dil_conv_5x5 = Separable(channels, 5, [stride], dilation=2)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        terms = (
            weight * op(x) for weight, op in zip(weights[1:].unbind(), self.children(), strict=True)
        )
        return sum(terms, start=next(terms))


class Cell(nn.Module):
    def __init__(
        self, older: int, newer: int, channels: int, reduces: bool, after_reduction: bool
    ) -> None:
        super().__init__()
        self.reduces = reduces
        self.input0 = Adapter(older, channels, 2 if after_reduction else 1)
        self.input1 = Adapter(newer, channels, 1)
        sources = [source for node in range(NODES) for source in range(node + 2)]
        self.edges = nn.ModuleList(
            MixedOp(channels, 2 if reduces and s < 2 else 1) for s in sources
        )

    def forward(self, older: Tensor, newer: Tensor, weights: Tensor) -> Tensor:
        states = [self.input0(older), self.input1(newer)]
        edges = zip(self.edges, weights.unbind(), strict=True)
        for _ in range(NODES):
            terms = [op(state, weight) for state, (op, weight) in zip(states, edges, strict=False)]
            states.append(sum(terms[1:], start=terms[0]))
        return torch.cat(states[2:], 1)


class Supernet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        older = newer = 3 * CHANNELS
        self.stem = nn.Conv2d(3, newer, 3, padding=1, bias=False)
        self.stem_norm = nn.BatchNorm2d(newer)
        self.cells = nn.ModuleList()
        channels, reduces = CHANNELS, False
        for cell in range(CELLS):
            after_reduction, reduces = reduces, cell in (CELLS // 3, 2 * CELLS // 3)
            channels *= 2 if reduces else 1
            self.cells.append(Cell(older, newer, channels, reduces, after_reduction))
            older, newer = newer, NODES * channels
        self.classifier = nn.Linear(newer, 10)

    def forward(self, images: Tensor, weights: Tensor) -> Tensor:
        """weights: [2, edges, ops], for the normal and the reduction cell."""
        older = newer = self.stem_norm(self.stem(images))
        for cell in self.cells:
            older, newer = newer, cell(older, newer, weights[int(cell.reduces)])
        return self.classifier(newer.mean((2, 3)))


RENAMINGS = [
    (r"^backbone\.", ""),
    (r"^cell(\d+)[._]", r"cells.\1."),
    (r"edge(\d+)_", r"edges.\1."),
    (r"_(weight|bias)$", r".\1"),
    (r"(^stem|wise\d)$", r"\1.weight"),
]


def renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tutti's tensors under this model's names."""
    for pattern, replacement in RENAMINGS:
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    return tensors
