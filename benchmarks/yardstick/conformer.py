"""Tutti's Conformer blocks in PyTorch's own layers, with the same names for the weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 144
HEADS = 4
KERNEL = 31
LAYERS = 4


class FeedForward(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Linear(WIDTH, 4 * WIDTH)
        self.drop = nn.Dropout(dropout)
        self.contract = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.drop(functional.silu(self.expand(self.norm(x)))))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(WIDTH, 3 * WIDTH)
        self.position = nn.Linear(WIDTH, WIDTH, bias=False)
        self.output = nn.Linear(WIDTH, WIDTH)
        self.content_bias = nn.Parameter(torch.zeros(HEADS, 1, WIDTH // HEADS))
        self.position_bias = nn.Parameter(torch.zeros(HEADS, 1, WIDTH // HEADS))

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        frames = x.size(1)
        row = 2 * frames - 2
        heads = self.query_key_value(x).unflatten(2, (3 * HEADS, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, 1)
        distances = self.position(positions).unflatten(1, (HEADS, -1)).permute(1, 2, 0)
        by_distance = ((query + self.position_bias) @ distances).flatten(2)
        by_key = by_distance.narrow(2, frames - 1, frames * row).unflatten(2, (frames, row))
        scores = (query + self.content_bias) @ key.transpose(2, 3) + by_key[..., :frames]
        scores.mul_((WIDTH // HEADS) ** -0.5).masked_fill_(padding[:, None, None], -1e30)
        return self.output((scores.softmax(3) @ value).transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Linear(WIDTH, 2 * WIDTH)
        self.depthwise = nn.Conv1d(
            WIDTH, WIDTH, KERNEL, padding=KERNEL // 2, groups=WIDTH, bias=False
        )
        # PyTorch's SyncBatchNorm needs GPUs, so this side is spared the exchange of statistics.
        self.batch_norm = nn.BatchNorm1d(WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = functional.glu(self.expand(self.norm(x))).masked_fill(padding[..., None], 0)
        x = functional.silu(self.batch_norm(self.depthwise(x.transpose(1, 2))))
        return self.output(x.transpose(1, 2).contiguous())


class Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.feed_forward1 = FeedForward(dropout)
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.convolution = Convolution()
        self.feed_forward2 = FeedForward(dropout)
        self.norm = nn.LayerNorm(WIDTH)
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        x = x.add(self.drop(self.feed_forward1(x)), alpha=0.5)
        x = x + self.drop(self.attention(self.attention_norm(x), positions, padding))
        x = x + self.drop(self.convolution(x, padding))
        return self.norm(x.add(self.drop(self.feed_forward2(x)), alpha=0.5))


class Blocks(nn.ModuleList):
    def __init__(self, dropout: float) -> None:
        super().__init__(Block(dropout) for _ in range(LAYERS))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        frames = x.size(1)
        padding = torch.arange(frames, device=x.device) >= lengths[:, None]
        rates = (torch.arange(0, WIDTH, 2, device=x.device) * (-math.log(10000) / WIDTH)).exp()
        angles = torch.arange(frames - 1, -frames, -1, device=x.device)[:, None] * rates
        positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        for block in self:
            x = block(x, positions, padding)
        return x.masked_fill(padding[..., None], 0)
