"""The stock_layers keys of benchmarks/compare: five ordinary models, against plain LibTorch."""

import argparse
import contextlib
import math
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.yardstick.jobs import Job, JobError, quartiles, take_turns

PROGRAMS = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/stock"
FAMILIES = ["resnet", "inverted_residuals", "transformer", "lstm", "mlp"]
SIZES = {
    "stock_layers": "medium",
    "stock_layers_small": "small",
    "stock_layers_large": "large",
    "stock_layers_busy": "medium",
}
# Idle OpenMP threads spin through a step's gaps, but not into the next contender's turn.
SPIN = ["env", "KMP_BLOCKTIME=20"]
TURN_SECONDS = 0.05
TRIAL_ROUNDS = 5


class Contest:
    """The processes that train one model."""

    def __init__(self, family: str, size: str, cores: int, stack: contextlib.ExitStack) -> None:
        self.model, self.cores, self.stack = [family, size], cores, stack
        self.parameters: set[int] = set()
        self.plain = self.start([*SPIN, str(PROGRAMS / "plain"), *self.model])
        ours = [str(PROGRAMS / "tutti"), *self.model]
        # Each has one more part of Tutti than the one before.
        self.ours = [self.start([*SPIN, *ours, part]) for part in ("kernels", "optimizer")]
        self.ours.append(self.start([*ours, "replicas"]))
        self.steps = math.ceil(TURN_SECONDS / self.plain.seconds_per_step(2))

    def start(self, command: list[str], timeout: float | None = None) -> Job:
        job = Job(command, threads=self.cores)
        self.stack.callback(job.close)
        self.parameters.add(job.answer())
        if len(self.parameters) > 1:
            sys.exit(f"{self.model[0]}: the models differ, with {self.parameters} parameters")
        try:
            job.seconds_per_step(3, timeout)
        except JobError:
            job.close()
            raise
        return job

    def best_peer(self, compile_seconds: float) -> tuple[str, Job]:
        setups = ["eager", "compile"]
        if self.model[0] in ("resnet", "inverted_residuals"):
            setups = ["eager", "channels_last", "compile+channels_last"]
        trials = []
        for setup in setups:
            if "compile" in setup and compile_seconds == 0:
                continue
            command = [sys.executable, "-m", "benchmarks.stock.models", *self.model, setup]
            try:
                job = self.start(command, compile_seconds if "compile" in setup else None)
            except JobError as error:
                if "compile" not in setup:
                    raise
                print(f"    {setup}: left out: {error}", flush=True)
                continue
            ratio = quartiles(*take_turns([job, self.plain], self.steps, TRIAL_ROUNDS))[1]
            trials.append((ratio, setup, job))
        return min(trials, key=lambda trial: trial[0])[1:]


def measure_family(family: str, size: str, args: argparse.Namespace) -> tuple[float, object]:
    with contextlib.ExitStack() as stack:
        contest = Contest(family, size, args.cores, stack)
        setup, peer = contest.best_peer(args.compile_seconds)
        jobs = [contest.plain, *contest.ours, contest.ours[-1], peer]
        plain, kernels, optimizer, ours, again, python = take_turns(
            jobs, contest.steps, args.rounds
        )
        memory = [job.peak_megabytes() for job in (contest.ours[-1], contest.plain)]
    low, ratio, high = quartiles(plain, ours)
    figures = {
        "control": quartiles(again, ours)[1],
        "from_kernels": quartiles(plain, kernels)[1],
        "from_optimizer": quartiles(kernels, optimizer)[1],
        "from_replicas": quartiles(optimizer, ours)[1],
        "against_pytorch": quartiles(python, ours)[1],
        "ours_ms": 1000 * statistics.median(ours),
        "plain_ms": 1000 * statistics.median(plain),
        "ours_peak_mb": memory[0],
        "plain_peak_mb": memory[1],
    }
    listed = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in figures.items())
    print(
        f"  {family}: {ratio:.2f}x (quartiles {low:.2f} to {high:.2f}), {listed}; PyTorch's best is {setup}",
        flush=True,
    )
    return ratio, {"ratio": ratio, "quartiles": [low, high], "peer": setup} | figures


def measure(key: str, args: argparse.Namespace) -> dict[str, object]:
    print(key, flush=True)
    with contextlib.ExitStack() as stack:
        # Other work takes half of the cores.
        for _ in range(math.ceil(args.cores / 2) if key.endswith("_busy") else 0):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(spinner)
            stack.callback(spinner.kill)
        results = {family: measure_family(family, SIZES[key], args) for family in FAMILIES}
    mean = statistics.geometric_mean(ratio for ratio, _ in results.values())
    print(f"  {mean:.2f}x plain LibTorch, as the geometric mean", flush=True)
    return {"ratio": mean} | {family: figures for family, (_, figures) in results.items()}
