"""The keys of benchmarks/compare that time ordinary models against the fastest plain LibTorch."""

import argparse
import contextlib
import itertools
import math
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.yardstick.jobs import Job, JobError, allocators, quartiles, take_turns

PROGRAMS = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/stock"
# These have a PyTorch peer.
CLASSIFIERS = ["resnet", "inverted_residuals", "transformer", "lstm", "mlp"]
TEN_KINDS = [
    "lenet",
    "unet",
    "convnext",
    "dilated",
    "pinn",
    "gru",
    "volumes",
    "decoder",
    "policy",
    "autoencoder",
]
WITH_IMAGES = {
    "resnet",
    "inverted_residuals",
    "lenet",
    "unet",
    "convnext",
    "volumes",
    "autoencoder",
}
WITH_JAX = {"lenet", "pinn", "policy"}
KEYS = {
    "ten_kinds": (TEN_KINDS, "medium"),
    "ten_kinds_small": (TEN_KINDS, "small"),
    "ten_kinds_large": (TEN_KINDS, "large"),
    "stock_layers": (CLASSIFIERS, "medium"),
    "stock_layers_small": (CLASSIFIERS, "small"),
    "stock_layers_large": (CLASSIFIERS, "large"),
    "stock_layers_busy": (CLASSIFIERS, "medium"),
}
WAYS = {"training": ["backward", "forward"], "inference": ["inference"]}
# Idle OpenMP threads spin through a step's gaps, but not into the next contender's turn.
SPIN = "KMP_BLOCKTIME=20"
TURN_SECONDS = 0.05
TRIAL_ROUNDS = 3
# A step that is shorter may be faster on one thread.
SHORT_STEP_SECONDS = 0.005

Figures = dict[str, float]


class Contest:
    """The processes that do one kind of work with one model."""

    def __init__(
        self, model: list[str], work: str, cores: int, stack: contextlib.ExitStack
    ) -> None:
        self.model, self.work, self.cores, self.stack = model, work, cores, stack
        self.parameters: set[int] = set()
        self.ours = {
            way: self.start([str(PROGRAMS / "tutti"), *model, way, "auto"]) for way in WAYS[work]
        }
        self.pacer = self.ours[WAYS[work][0]]
        self.seconds = self.pacer.seconds_per_step(math.ceil(0.01 / self.pacer.seconds_per_step(1)))
        self.steps = math.ceil(TURN_SECONDS / self.seconds)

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

    def fastest(self, jobs: dict[str, Job]) -> tuple[str, Job]:
        """Closes the others."""
        times = take_turns(list(jobs.values()), math.ceil(self.steps / 2), TRIAL_ROUNDS)
        best = min(zip(map(statistics.median, times), jobs, strict=True))[1]
        for name in jobs.keys() - {best}:
            jobs[name].close()
        return best, jobs[best]

    def layouts(self) -> list[str]:
        return ["default", "channels_last"] if self.model[0] in WITH_IMAGES else ["default"]

    def best_plain(self) -> tuple[str, Job]:
        threads = {self.cores, 1} if self.seconds < SHORT_STEP_SECONDS else {self.cores}
        plain = [str(PROGRAMS / "plain"), *self.model, self.work]
        return self.fastest(
            {
                f"{name}, {layout}, {count} threads": self.start(
                    [
                        "env",
                        SPIN,
                        f"OMP_NUM_THREADS={count}",
                        f"MKL_NUM_THREADS={count}",
                        *settings,
                        *plain,
                        layout,
                    ]
                )
                for (name, settings), layout, count in itertools.product(
                    allocators().items(), self.layouts(), threads
                )
            }
        )

    def best_pytorch(self, compile_seconds: float) -> tuple[str, Job]:
        setups = self.layouts() + ([f"compile+{self.layouts()[-1]}"] if compile_seconds else [])
        python = [sys.executable, "-m", "benchmarks.stock.models", *self.model]
        jobs = {}
        for (name, settings), setup in itertools.product(allocators().items(), setups):
            limit = compile_seconds if "compile" in setup else None
            try:
                jobs[f"{name}, {setup}"] = self.start(["env", *settings, *python, setup], limit)
            except JobError as error:
                if not limit:
                    raise
                print(f"    {setup}: left out: {error}", flush=True)
        return self.fastest(jobs)

    def peers(self, compile_seconds: float) -> dict[str, tuple[str, Job]]:
        found = {"plain": self.best_plain()}
        if self.model[0] in CLASSIFIERS and self.work == "training":
            found["pytorch"] = self.best_pytorch(compile_seconds)
        if self.model[0] in WITH_JAX:
            jax = [sys.executable, "-m", "benchmarks.stock.jax_models", *self.model, self.work]
            found["jax"] = "jit", self.start(["env", *allocators()["glibc"], *jax])
        return found


def measure_work(model: list[str], work: str, args: argparse.Namespace) -> dict[str, Figures]:
    """The figures of each way to do it."""
    with contextlib.ExitStack() as stack:
        contest = Contest(model, work, args.cores, stack)
        peers = contest.peers(args.compile_seconds)
        jobs = {name: job for name, (_, job) in peers.items()} | contest.ours
        jobs["control"] = contest.pacer
        times = dict(
            zip(jobs, take_turns(list(jobs.values()), contest.steps, args.rounds), strict=True)
        )
        memory = {name: job.peak_megabytes() for name, job in jobs.items()}
    print(
        f"  {model[0]}, {work}: "
        + "; ".join(f"{name} with {setup}" for name, (setup, _) in peers.items())
    )
    results = {}
    for way in WAYS[work]:
        low, ratio, high = quartiles(times["plain"], times[way])
        results[way] = {
            "ratio": ratio,
            "low_quartile": low,
            "high_quartile": high,
            "control": quartiles(times["control"], times[WAYS[work][0]])[1],
            "ours_ms": 1000 * statistics.median(times[way]),
            "plain_ms": 1000 * statistics.median(times["plain"]),
            "memory_ratio": memory[way] / memory["plain"],
        } | {
            f"against_{name}": quartiles(times[name], times[way])[1]
            for name in peers.keys() - {"plain"}
        }
        listed = ", ".join(f"{name} {value:.3g}" for name, value in results[way].items())
        print(f"    {way}: {listed}", flush=True)
    return results


def measure(key: str, args: argparse.Namespace) -> dict[str, object]:
    print(key, flush=True)
    families, size = KEYS[key]
    by_way: dict[str, dict[str, Figures]] = {}
    with contextlib.ExitStack() as stack:
        # Other work takes half of the cores.
        for _ in range(math.ceil(args.cores / 2) if key.endswith("_busy") else 0):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(spinner)
            stack.callback(spinner.kill)
        for family, work in itertools.product(args.models or families, WAYS):
            for way, figures in measure_work([family, size], work, args).items():
                by_way.setdefault(way, {})[family] = figures
    means = {}
    for way, results in by_way.items():
        ratios = [figures["ratio"] for figures in results.values()]
        means[way] = statistics.geometric_mean(ratios)
        print(f"  {way}: geometric mean {means[way]:.2f}x, least {min(ratios):.2f}x", flush=True)
    return {"ratio": means["backward"], "means": means, **by_way}
