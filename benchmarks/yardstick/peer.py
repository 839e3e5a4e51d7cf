"""PyTorch's process in benchmarks/compare. jobs.py describes the protocol."""

import argparse
import sys
from collections.abc import Callable

import safetensors.torch
import torch
from torch import distributed

from benchmarks.yardstick.workloads import WORKLOADS, Workload

# Of the expected peak. A gradient passes kinks, on whose sides float32's rounding decides.
TOLERANCES = {"values": 1e-4, "gradient": 2e-2}


def check(workload: Workload, path: str, device: str = "cpu") -> None:
    # TF32's rounding would hide a small difference between the two sides.
    torch.backends.cudnn.allow_tf32 = False
    tensors = safetensors.torch.load_file(path, device)
    for name, actual in workload.reproduce(tensors).items():
        expected = tensors[f"out.{name}"]
        error = float((actual.detach() - expected).abs().max() / expected.abs().max())
        print(f"  {name}: equal to {error:.0e} of the peak", flush=True)
        if actual.shape != expected.shape or not error <= TOLERANCES[name]:
            sys.exit(f"PyTorch and Tutti differ in the {name}")


def as_graph(step: Callable[[], object]) -> Callable[[], object]:
    """The whole step, with its optimizer, as one CUDA graph."""
    # What is done only once, such as compiling, must be over before the capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("key", choices=WORKLOADS)
    parser.add_argument("--setup", default="eager")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--reference", help="checks against this file of Tutti's, and ends")
    args = parser.parse_args()
    setup = set(args.setup.split("+"))
    if "ddp" in setup:
        distributed.init_process_group("gloo")
    torch.manual_seed(0)
    # Not for the steps: a default device slows every operator.
    with torch.device(args.device):
        workload = WORKLOADS[args.key](setup)
    if args.reference:
        check(workload, args.reference, args.device)
        return
    torch.backends.cudnn.benchmark = True
    step = as_graph(workload.step) if "graph" in setup else workload.step
    print(0, flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            step()
        if args.device == "cuda":
            torch.cuda.synchronize()
        print(int(line), flush=True)


if __name__ == "__main__":
    main()
