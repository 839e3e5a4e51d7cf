"""Times a peer and one of Tutti's timer programs in alternating pairs of runs."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TIMERS = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/audio"
PAUSE_SECONDS = 0.005


def start_timer(name: str, *arguments: object) -> subprocess.Popen[str]:
    command = [str(word) for word in (TIMERS / name, *arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_tutti(timer: subprocess.Popen[str], *request: object) -> list[float]:
    """The seconds, and a number that sums up the result."""
    assert timer.stdin and timer.stdout
    time.sleep(PAUSE_SECONDS)
    print(*request, file=timer.stdin, flush=True)
    return [float(word) for word in timer.stdout.readline().split()]


def time_peer(peer: Callable[[Any], Any], batches: list[Any]) -> float:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    results = [peer(batch) for batch in batches]
    seconds = time.perf_counter() - start
    del results
    return seconds


def time_pair(
    index: int, theirs: Callable[[], float], ours: Callable[[], float]
) -> tuple[float, float]:
    if index % 2:
        return theirs(), ours()
    first = ours()
    return theirs(), first


def summary(times: list[tuple[float, float]]) -> str:
    low, middle, high = statistics.quantiles(theirs / ours for theirs, ours in times)
    theirs, ours = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    return f"{theirs:6.1f} ms against {ours:4.1f} ms, {middle:5.2f}x ({low:.2f} to {high:.2f})"
