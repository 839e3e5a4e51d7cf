"""Times each workload in Tutti and in PyTorch's best set-up, in alternating rounds on the same cores.

First it checks that both compute the same from the same weights. A ratio is the median of PyTorch's
time over Tutti's, and the control is Tutti against itself.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.yardstick.jobs import Job, JobError, quartiles, take_turns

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
STEPS_IN_A_TURN = {"conformer_step": 3, "supernet_step": 1, "transducer_loss": 2, "mel": 3}
TRIAL_ROUNDS = 5


def check_same_results(key: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        reference = f"--reference={folder}/reference.safetensors"
        for command in ([WORKER, f"--workload={key}", reference], [*PEER, key, reference]):
            if subprocess.run(command, check=False).returncode != 0:
                sys.exit(f"{key}: the check that both sides compute the same has failed")


def start_peer(
    key: str, setup: str, args: argparse.Namespace, stack: contextlib.ExitStack
) -> Job | None:
    """Returns it warmed up, or None if torch.compile fails or takes too long."""
    ranks = args.cores if "ddp" in setup else 1
    job = Job([*PEER, key, f"--setup={setup}"], ranks, args.cores // ranks)
    stack.callback(job.close)
    try:
        job.answer()
        job.seconds_per_step(2, args.compile_seconds if "compile" in setup else None)
    except JobError as error:
        if "compile" not in setup:
            raise
        print(f"  {setup}: left out: {error}", flush=True)
        job.close()
        return None
    return job


def best_peer(
    key: str, ours: Job, args: argparse.Namespace, stack: contextlib.ExitStack
) -> tuple[str, Job]:
    """Each set-up meets Tutti in a short trial, so that the machine's drift does not choose."""
    best: tuple[float, str, Job] | None = None
    for setup in SETUPS[key]:
        if "compile" in setup and args.compile_seconds == 0:
            continue
        if not (job := start_peer(key, setup, args, stack)):
            continue
        theirs, mine = take_turns([job, ours], STEPS_IN_A_TURN[key], TRIAL_ROUNDS)
        ratio = quartiles(theirs, mine)[1]
        print(
            f"  {setup}: {1000 * statistics.median(theirs):.0f} ms, {ratio:.2f}x, {job.peak_megabytes():.0f} MB",
            flush=True,
        )
        if best and best[0] <= ratio:
            job.close()
            continue
        if best:
            best[2].close()
        best = (ratio, setup, job)
    assert best
    return best[1], best[2]


def measure(key: str, args: argparse.Namespace) -> dict[str, object]:
    print(key, flush=True)
    check_same_results(key)
    with contextlib.ExitStack() as stack:
        command = [WORKER, f"--workload={key}", f"--devices={args.cores}xcpu"]
        if not key.endswith("_step"):
            # With no DataParallel to stop them, our idle threads would spin into the peer's turn.
            command = ["env", "KMP_BLOCKTIME=2", *command]
        ours = Job(command, threads=args.cores)
        stack.callback(ours.close)
        ours.answer()
        ours.seconds_per_step(3)
        setup, peer = best_peer(key, ours, args, stack)
        theirs, mine, again = take_turns([peer, ours, ours], STEPS_IN_A_TURN[key], args.rounds)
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
        f" {times[0]:.1f} ms and {memory[0]:.0f} MB against {times[1]:.1f} ms and {memory[1]:.0f} MB{norm}",
        flush=True,
    )
    return {
        "ratio": ratio,
        "quartiles": [low, high],
        "control": control,
        "peer": setup,
        "ours_ms": times[0],
        "peer_ms": times[1],
        "ours_peak_mb": memory[0],
        "peer_peak_mb": memory[1],
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/compare", description=__doc__)
    parser.add_argument(
        "keys", nargs="*", metavar="KEY", help=f"by default all: {', '.join(SETUPS)}"
    )
    parser.add_argument(
        "--json",
        type=Path,
        metavar="FILE",
        help="gets each ratio under its key, and the rest under 'details'",
    )
    parser.add_argument("--rounds", type=int, default=40, help="40 by default")
    parser.add_argument(
        "--cores", type=int, default=2, choices=[1, 2, 4, 8, 16], help="2 by default"
    )
    parser.add_argument(
        "--compile_seconds",
        type=float,
        default=600,
        help="what torch.compile may take for a workload, 600 by default; 0 leaves it out",
    )
    args = parser.parse_args()
    if unknown := set(args.keys) - set(SETUPS):
        parser.error(f"there is no workload {min(unknown)!r}; there are {', '.join(SETUPS)}")
    if args.rounds < 2 or not 0 <= args.compile_seconds <= 86400:
        parser.error("--rounds must be at least 2, and --compile_seconds from 0 to 86400")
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
    details = {}
    for key in args.keys or SETUPS:
        try:
            details[key] = measure(key, args)
        except JobError as error:
            sys.exit(f"{key}: {error}")
        if args.json:
            ratios = {name: figures["ratio"] for name, figures in details.items()}
            args.json.write_text(json.dumps(ratios | {"details": details}, indent=2) + "\n")


if __name__ == "__main__":
    main()
