"""PyTorch's side of models.cc, as a process that follows benchmarks/yardstick/jobs.py.

Usage: python -m benchmarks.stock.models FAMILY SIZE SETUP
"""

import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

CLASSES = 10
SIZES = ["small", "medium", "large"]


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def with_image_head(layers: list[nn.Module], channels: int) -> nn.Module:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(*layers, *head)


def resnet(width: int) -> nn.Module:
    layers = [conv(3, width, 3), nn.ReLU()]
    for stride in (1, 2, 2, 1):
        out = width * stride
        body = nn.Sequential(conv(width, out, 3, stride), nn.ReLU(), conv(out, out, 3))
        shortcut = conv(width, out, 1, stride) if stride > 1 else nn.Identity()
        layers += [Residual(body, shortcut), nn.ReLU()]
        width = out
    return with_image_head(layers, width)


def inverted_residuals(width: int) -> nn.Module:
    layers = [conv(3, width, 3), nn.ReLU6()]
    for stride in (1, 2, 1, 2, 1):
        wide = 4 * width
        body = nn.Sequential(
            conv(width, wide, 1),
            nn.ReLU6(),
            conv(wide, wide, 3, stride, wide),
            nn.ReLU6(),
            conv(wide, width * stride, 1),
        )
        layers.append(Residual(body, nn.Identity()) if stride == 1 else body)
        width *= stride
    return with_image_head(layers, width)


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 4), nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x).mean(1))


class Lstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.LSTM(width, width, 2, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x)[0].mean(1))


def mlp(width: int) -> nn.Module:
    layers = [
        nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.1))
        for _ in range(3)
    ]
    return nn.Sequential(*layers, nn.Linear(width, CLASSES))


IMAGES = [[10, 3, 28, 28], [32, 3, 32, 32], [12, 3, 56, 56]]
# For each size, the model's width and the input's shape.
FAMILIES: dict[str, tuple[Callable[[int], nn.Module], list[int], list[list[int]]]] = {
    "resnet": (resnet, [20, 32, 64], IMAGES),
    "inverted_residuals": (inverted_residuals, [12, 24, 32], IMAGES),
    "transformer": (Transformer, [72, 192, 384], [[10, 25, 72], [16, 64, 192], [4, 256, 384]]),
    "lstm": (Lstm, [100, 256, 512], [[10, 35, 100], [32, 48, 256], [24, 50, 512]]),
    "mlp": (mlp, [300, 1024, 2048], [[50, 300], [256, 1024], [128, 2048]]),
}


def main() -> None:
    family, size, setup = sys.argv[1:]
    make, widths, shapes = FAMILIES[family]
    model, x = make(widths[SIZES.index(size)]), torch.randn(shapes[SIZES.index(size)])
    labels = torch.randint(CLASSES, (len(x),))
    if "channels_last" in setup:
        model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    if "compile" in setup:
        model.compile(dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    print(sum(weight.numel() for weight in model.parameters()), flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        print(int(line), flush=True)


if __name__ == "__main__":
    main()
