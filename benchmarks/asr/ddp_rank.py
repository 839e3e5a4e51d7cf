"""One rank of PyTorch's side in compare_ddp.py: the model of step.cc under DDP over Gloo."""

import argparse
import math
import sys

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

WIDTH = 144
HEADS = 4
KERNEL = 31
LAYERS = 4


def feed_forward() -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH)
    )


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query_key_value = nn.Linear(WIDTH, 3 * WIDTH)
        self.position = nn.Linear(WIDTH, WIDTH, bias=False)
        self.output = nn.Linear(WIDTH, WIDTH)
        self.content_bias = nn.Parameter(torch.zeros(HEADS, 1, WIDTH // HEADS))
        self.position_bias = nn.Parameter(torch.zeros(HEADS, 1, WIDTH // HEADS))

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        frames = x.size(1)
        row = 2 * frames - 2
        heads = self.query_key_value(self.norm(x)).unflatten(2, (3 * HEADS, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, 1)
        distances = self.position(positions).unflatten(1, (HEADS, -1)).permute(1, 2, 0)
        by_distance = ((query + self.position_bias) @ distances).flatten(2)
        by_key = by_distance.narrow(2, frames - 1, frames * row).unflatten(2, (frames, row))
        scores = (query + self.content_bias) @ key.transpose(2, 3) + by_key[..., :frames]
        scores.mul_((WIDTH // HEADS) ** -0.5).masked_fill_(padding[:, None, None], -1e30)
        result: Tensor = self.output((scores.softmax(3) @ value).transpose(1, 2).flatten(2))
        return result


class Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.expand = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU())
        self.depthwise = nn.Conv1d(
            WIDTH, WIDTH, KERNEL, padding=KERNEL // 2, groups=WIDTH, bias=False
        )
        # PyTorch's SyncBatchNorm needs GPUs, so this side is spared the exchange of statistics.
        self.batch_norm = nn.BatchNorm1d(WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = self.expand(x).masked_fill(padding[..., None], 0).transpose(1, 2)
        x = functional.silu(self.batch_norm(self.depthwise(x)))
        result: Tensor = self.output(x.transpose(1, 2).contiguous())
        return result


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_half = feed_forward()
        self.attention = Attention()
        self.convolution = Convolution()
        self.second_half = feed_forward()
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        x = x.add(self.first_half(x), alpha=0.5)
        x = x + self.attention(x, positions, padding)
        x = x + self.convolution(x, padding)
        result: Tensor = self.norm(x.add(self.second_half(x), alpha=0.5))
        return result


class Blocks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        frames = x.size(1)
        padding = torch.arange(frames) >= lengths[:, None]
        rates = (torch.arange(0, WIDTH, 2) * (-math.log(10000) / WIDTH)).exp()
        angles = torch.arange(frames - 1, -frames, -1)[:, None] * rates
        positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        for block in self.blocks:
            x = block(x, positions, padding)
        return x.masked_fill(padding[..., None], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--frames", type=int, required=True)
    args = parser.parse_args()
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Blocks(), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters())
    x, y = torch.randn(2, args.rows, args.frames, WIDTH)
    lengths = torch.full((args.rows,), args.frames)
    print(sum(weight.numel() for weight in model.parameters()), flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            optimizer.zero_grad()
            (model(x, lengths) - y).square().mean().backward()
            optimizer.step()
        print(int(line), flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
