"""PyTorch's process in benchmarks/compare. jobs.py describes the protocol."""

import argparse
import sys

import safetensors.torch
import torch
from torch import distributed

from benchmarks.yardstick.workloads import WORKLOADS, Workload

# Of the expected peak. A gradient passes kinks, on whose sides float32's rounding decides.
TOLERANCES = {"values": 1e-4, "gradient": 2e-2}


def check(workload: Workload, path: str) -> None:
    tensors = safetensors.torch.load_file(path)
    for name, actual in workload.reproduce(tensors).items():
        expected = tensors[f"out.{name}"]
        error = float((actual.detach() - expected).abs().max() / expected.abs().max())
        print(f"  {name}: equal to {error:.0e} of the peak", flush=True)
        if actual.shape != expected.shape or not error <= TOLERANCES[name]:
            sys.exit(f"PyTorch and Tutti differ in the {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("key", choices=WORKLOADS)
    parser.add_argument("--setup", default="eager")
    parser.add_argument("--reference", help="checks against this file of Tutti's, and ends")
    args = parser.parse_args()
    setup = set(args.setup.split("+"))
    if "ddp" in setup:
        distributed.init_process_group("gloo")
    torch.manual_seed(0)
    workload = WORKLOADS[args.key](setup)
    if args.reference:
        check(workload, args.reference)
        return
    print(0, flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            workload.step()
        print(int(line), flush=True)


if __name__ == "__main__":
    main()
