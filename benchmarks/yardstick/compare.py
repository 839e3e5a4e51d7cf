"""Times each workload in Tutti and in PyTorch's best set-up, in alternating rounds on the same cores.

First it checks that both compute the same from the same weights. A ratio is the median of PyTorch's
time over Tutti's, and the control is Tutti against itself. On a GPU, a turn ends when the device has
finished it. The ten_kinds and stock_layers keys give the ratio against the fastest plain LibTorch,
with JAX or PyTorch beside it. On the CPU every peer has an allocator that keeps its memory.
"""

import argparse
import contextlib
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.yardstick import stock
from benchmarks.yardstick.jobs import Job, JobError, allocators, quartiles, take_turns

WORKER = str(Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/yardstick/worker")
PEER = [sys.executable, "-m", "benchmarks.yardstick.peer"]
SETUPS = {
    "conformer_step": ["eager", "ddp", "compile", "ddp+compile"],
    "supernet_step": [
        "eager",
        "channels_last",
        "ddp",
        "ddp+channels_last",
        "compile+channels_last",
    ],
    "transducer_loss": ["eager"],
    "mel": ["eager", "by_clip", "compile"],
}
CUDA_SETUPS = {
    "conformer_step": ["eager", "graph", "compile", "compile+graph"],
    "supernet_step": [
        "eager",
        "channels_last",
        "graph",
        "graph+channels_last",
        "compile+channels_last",
        "compile+graph+channels_last",
    ],
    # torchaudio's loss reads the lengths on the host, so no graph can hold it.
    "transducer_loss": ["eager"],
    "mel": ["eager", "graph", "compile", "compile+graph"],
}
KERNEL_SWITCH = "TUTTI_CUDA_KERNELS"
STEPS_IN_A_TURN = {"conformer_step": 3, "supernet_step": 1, "transducer_loss": 2, "mel": 3}
# Beside this, a GPU's waking and the pipes' delay are small.
GPU_TURN_SECONDS = 0.1
TRIAL_ROUNDS = 5


def worker_command(key: str, args: argparse.Namespace, kernels: bool = True) -> list[str]:
    command = [*shlex.split(args.worker), f"--workload={key}"]
    if args.device != "cpu":
        return ["env", f"{KERNEL_SWITCH}={int(kernels)}", *command, f"--devices={args.device}:0"]
    # With no DataParallel to stop them, our idle threads would spin into the peer's turn.
    settings = [] if key.endswith("_step") else ["KMP_BLOCKTIME=2"]
    return ["env", *settings, *command, f"--devices={args.cores}xcpu"]


def peer_command(key: str, args: argparse.Namespace) -> list[str]:
    return [*PEER, key, *(["--device=cuda"] if args.device == "cuda" else [])]


def check_same_results(key: str, args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        reference = f"--reference={folder}/reference.safetensors"
        for command in (worker_command(key, args), peer_command(key, args)):
            if subprocess.run([*command, reference], check=False).returncode != 0:
                sys.exit(f"{key}: the check that both sides compute the same has failed")


def start_ours(command: list[str], args: argparse.Namespace, stack: contextlib.ExitStack) -> Job:
    job = Job(command, threads=args.cores)
    stack.callback(job.close)
    job.answer()
    job.seconds_per_step(3)
    return job


def start_peer(
    key: str, setup: str, args: argparse.Namespace, stack: contextlib.ExitStack
) -> Job | None:
    """Returns it warmed up, or None if torch.compile or the graph fails or takes too long."""
    ranks = args.cores if "ddp" in setup else 1
    allocator = (
        allocators()["mimalloc" if "mimalloc" in setup else "glibc"] if args.device == "cpu" else []
    )
    job = Job(
        ["env", *allocator, *peer_command(key, args), f"--setup={setup}"],
        ranks,
        args.cores // ranks,
    )
    stack.callback(job.close)
    limit = args.compile_seconds if "compile" in setup else None
    try:
        # A graph's set-up compiles before its first answer, and the others in their first step.
        start = time.monotonic()
        job.answer(limit)
        job.seconds_per_step(2, limit and max(1, round(limit + start - time.monotonic())))
    except JobError as error:
        if "compile" not in setup and "graph" not in setup:
            raise
        print(f"  {setup}: left out: {error}", flush=True)
        job.close()
        return None
    return job


def best_peer(
    key: str, ours: Job, steps: int, args: argparse.Namespace, stack: contextlib.ExitStack
) -> tuple[str, Job, list[str]]:
    """Returns the best set-up, its job, and the set-ups that were left out.

    Each meets Tutti in a short trial, so that the machine's drift does not choose.
    """
    best: tuple[float, str, Job] | None = None
    left_out = []
    on_cpu = [setup + allocator for setup in SETUPS[key] for allocator in ("", "+mimalloc")]
    for setup in {"cpu": on_cpu, "cuda": CUDA_SETUPS[key], "sim": ["eager"]}[args.device]:
        unwanted = "compile" in setup and args.compile_seconds == 0
        if unwanted or not (job := start_peer(key, setup, args, stack)):
            left_out.append(setup)
            continue
        theirs, mine = take_turns([job, ours], steps, TRIAL_ROUNDS)
        ratio = quartiles(theirs, mine)[1]
        print(
            f"  {setup}: {1000 * statistics.median(theirs):.2f} ms, {ratio:.2f}x, {job.peak_megabytes():.0f} MB",
            flush=True,
        )
        if best and best[0] <= ratio:
            job.close()
            continue
        if best:
            best[2].close()
        best = (ratio, setup, job)
    assert best
    return best[1], best[2], left_out


def measure(key: str, args: argparse.Namespace) -> dict[str, object]:
    print(key, flush=True)
    check_same_results(key, args)
    with contextlib.ExitStack() as stack:
        ours = start_ours(worker_command(key, args), args, stack)
        steps, contenders = STEPS_IN_A_TURN[key], [ours, ours]
        if args.device != "cpu":
            steps = math.ceil(GPU_TURN_SECONDS / ours.seconds_per_step(steps))
            contenders.append(start_ours(worker_command(key, args, kernels=False), args, stack))
        setup, peer, left_out = best_peer(key, ours, steps, args, stack)
        theirs, mine, again, *plain = take_turns([peer, *contenders], steps, args.rounds)
        memory = ours.peak_megabytes(), peer.peak_megabytes()
    low, ratio, high = quartiles(theirs, mine)
    control = quartiles(again, mine)[1]
    times = 1000 * statistics.median(mine), 1000 * statistics.median(theirs)
    norm = ""
    if key.endswith("_step"):
        norm = "; BatchNorm over the whole batch" + (
            ", the peer's per shard" if "ddp" in setup else " in both"
        )
    print(
        f"  {ratio:.2f}x (quartiles {low:.2f} to {high:.2f}, control {control:.2f}) against {setup}:"
        f" {times[0]:.2f} ms and {memory[0]:.0f} MB against {times[1]:.2f} ms and {memory[1]:.0f} MB{norm}",
        flush=True,
    )
    figures: dict[str, object] = {
        "ratio": ratio,
        "quartiles": [low, high],
        "control": control,
        "peer": setup,
        "ours_ms": times[0],
        "peer_ms": times[1],
        "ours_peak_mb": memory[0],
        "peer_peak_mb": memory[1],
        "device": args.device,
        "left_out": left_out,
    }
    if plain:
        figures["ratio_without_kernels"] = without = quartiles(theirs, plain[0])[1]
        print(f"  {without:.2f}x with {KERNEL_SWITCH}=0. All memory is the host's.", flush=True)
    return figures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/compare", description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "keys",
        nargs="*",
        metavar="KEY",
        help=f"by default all: {', '.join(SETUPS)}, and on the CPU {', '.join(stock.KEYS)}",
    )
    parser.add_argument(
        "--json",
        type=Path,
        metavar="FILE",
        help="gets each ratio under its key, and the rest under 'details'",
    )
    parser.add_argument(
        "--models",
        nargs="+",
        choices=stock.TEN_KINDS + stock.CLASSIFIERS,
        metavar="NAME",
        help="for the ten_kinds and stock_layers keys, only these",
    )
    parser.add_argument(
        "--avx2", action="store_true", help="holds LibTorch, PyTorch and Tutti to AVX2, but not JAX"
    )
    parser.add_argument("--rounds", type=int, default=40, help="40 by default")
    parser.add_argument(
        "--device",
        default="cpu",
        choices=["cpu", "cuda", "sim"],
        help="cpu by default; cuda is the first GPU; sim rehearses cuda's steps with Tutti on a"
        " simulated device and PyTorch on the CPU, so its times mean nothing",
    )
    parser.add_argument(
        "--cores", type=int, choices=[1, 2, 4, 8, 16], help="2 by default, or all with a GPU"
    )
    parser.add_argument(
        "--worker",
        default=shlex.quote(WORKER),
        metavar="COMMAND",
        help="starts Tutti's side; by default what Bazel has built",
    )
    parser.add_argument(
        "--compile_seconds",
        type=float,
        default=600,
        help="what torch.compile may take for a workload, 600 by default; 0 leaves it out",
    )
    args = parser.parse_args()
    known = [*SETUPS, *(stock.KEYS if args.device == "cpu" else [])]
    if unknown := set(args.keys) - set(known):
        parser.error(
            f"there is no workload {min(unknown)!r} for {args.device}; there are {', '.join(known)}"
        )
    args.keys = args.keys or known
    if args.rounds < 2 or not 0 <= args.compile_seconds <= 86400:
        parser.error("--rounds must be at least 2, and --compile_seconds from 0 to 86400")
    args.cores = args.cores or (2 if args.device == "cpu" else len(os.sched_getaffinity(0)))
    if args.cores > len(os.sched_getaffinity(0)):
        parser.error(
            f"--cores is {args.cores}, but this process may use only {len(os.sched_getaffinity(0))}"
        )
    if args.json and (
        args.json.is_dir()
        or not args.json.parent.is_dir()
        or not os.access(args.json.parent, os.W_OK)
    ):
        parser.error(f"cannot write {args.json}")
    return args


def main() -> None:
    args = parse_arguments()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    if args.avx2:
        os.environ.update(
            ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2"
        )
    details = {}
    for key in args.keys:
        try:
            details[key] = measure(key, args) if key in SETUPS else stock.measure(key, args)
        except JobError as error:
            sys.exit(f"{key}: {error}")
        if args.json:
            ratios = {name: figures["ratio"] for name, figures in details.items()}
            args.json.write_text(json.dumps(ratios | {"details": details}, indent=2) + "\n")


if __name__ == "__main__":
    main()
