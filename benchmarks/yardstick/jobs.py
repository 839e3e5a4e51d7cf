"""Contenders that stay alive and take turns.

A rank first prints a number. Then, for each number on its standard input, it takes that many steps
and prints the number back.
"""

import contextlib
import functools
import os
import queue
import re
import signal
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterable
from pathlib import Path

# Lets the last contender's idle threads stop spinning.
PAUSE_SECONDS = 0.03


@functools.cache
def allocators() -> dict[str, list[str]]:
    """The variables that make a peer keep its freed memory, in two ways that anyone can use."""
    install = Path(__file__).resolve().parents[2] / "bazel/env/install"
    prefix = subprocess.check_output([install, "base"], text=True).strip()
    return {
        "glibc": ["GLIBC_TUNABLES=glibc.malloc.mmap_max=0", "MALLOC_TRIM_THRESHOLD_=4000000000"],
        "mimalloc": [f"LD_PRELOAD={prefix}/lib/libmimalloc.so", "MIMALLOC_PURGE_DELAY=-1"],
    }


class JobError(Exception):
    """A rank ended, or did not answer in time."""


class Job:
    """One process, or several that talk over the loopback interface."""

    def __init__(self, command: list[str], ranks: int = 1, threads: int = 1) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
            "OMP_NUM_THREADS": str(threads),
        }
        self.ranks = [
            subprocess.Popen(
                command,
                env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                # So that close() also ends the compilers that it starts.
                start_new_session=True,
            )
            for rank in range(ranks)
        ]
        self.answers: queue.Queue[int | None] = queue.Queue()
        for rank in self.ranks:
            threading.Thread(target=self._listen, args=(rank.stdout,), daemon=True).start()

    def _listen(self, lines: Iterable[str]) -> None:
        for line in lines:
            # Gloo prints other lines.
            if line.strip().isdigit():
                self.answers.put(int(line))
        self.answers.put(None)

    def answer(self, timeout: float | None = None) -> int:
        """Waits for a number from every rank."""
        try:
            for _ in self.ranks:
                number = self.answers.get(timeout=timeout)
                if number is None:
                    raise JobError(f"{self.ranks[0].args!r} ended")
        except queue.Empty:
            raise JobError(f"no answer in {timeout:g} s") from None
        assert number is not None
        return number

    def seconds_per_step(self, steps: int, timeout: float | None = None) -> float:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        for rank in self.ranks:
            print(steps, file=rank.stdin, flush=True)
        self.answer(timeout)
        return (time.perf_counter() - start) / steps

    def peak_megabytes(self) -> float:
        """The ranks' highest resident sizes, added."""
        statuses = "".join(Path(f"/proc/{rank.pid}/status").read_text() for rank in self.ranks)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e6

    def close(self) -> None:
        for rank in self.ranks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGKILL)
        for rank in self.ranks:
            rank.wait()


def take_turns(jobs: list[Job], steps: int, rounds: int) -> list[list[float]]:
    """Each job's seconds for a step in each round. The order rotates."""
    times: list[list[float]] = [[] for _ in jobs]
    for first in range(rounds):
        for turn in range(len(jobs)):
            index = (first + turn) % len(jobs)
            times[index].append(jobs[index].seconds_per_step(steps))
    return times


def quartiles(theirs: list[float], ours: list[float]) -> list[float]:
    """Of the rounds' ratios: above 1, ours is faster."""
    return statistics.quantiles(
        [a / b for a, b in zip(theirs, ours, strict=True)], n=4, method="inclusive"
    )
