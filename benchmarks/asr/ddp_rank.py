"""One rank of PyTorch's side in compare_ddp.py: the model of step.cc under DDP over Gloo."""

import argparse
import sys

import torch
from torch import distributed, nn

from benchmarks.yardstick.conformer import WIDTH, Blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--frames", type=int, required=True)
    args = parser.parse_args()
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Blocks(dropout=0), gradient_as_bucket_view=True)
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
