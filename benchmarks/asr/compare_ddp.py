"""Times a Conformer step on two processes of Tutti and on two of PyTorch DDP over Gloo, in pairs.

Both jobs stay alive and take turns. A rank first prints its parameter count. Then, for each number
on its standard input, it takes that many steps and prints the number back.
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

RANKS = 2
STEPS_IN_A_TURN = 2


class Job:
    """Two ranks of one thread each, which talk over the loopback interface."""

    def __init__(self, command: list[str]) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": str(RANKS),
            "LOCAL_WORLD_SIZE": str(RANKS),
            "OMP_NUM_THREADS": "1",
        }
        self.ranks = [
            subprocess.Popen(
                command,
                env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(RANKS)
        ]

    def answer(self) -> int:
        """Waits for a number from every rank. Gloo prints other lines."""
        for rank in self.ranks:
            assert rank.stdout
            line = next((line for line in rank.stdout if line.strip().isdigit()), None)
            if line is None:
                sys.exit(f"a rank ended with status {rank.wait()}: {rank.args!r}")
        assert line
        return int(line)

    def seconds_per_step(self, steps: int = STEPS_IN_A_TURN) -> float:
        start = time.perf_counter()
        for rank in self.ranks:
            print(steps, file=rank.stdin, flush=True)
        self.answer()
        return (time.perf_counter() - start) / steps

    def close(self) -> None:
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.wait()


def compare(title: str, baseline: Job, contender: Job, pairs: int) -> None:
    times: list[list[float]] = [[], []]
    for pair in range(pairs):
        for side in (pair % 2, 1 - pair % 2):
            times[side].append((baseline, contender)[side].seconds_per_step())
    low, median, high = statistics.quantiles([a / b for a, b in zip(*times, strict=True)], n=4)
    before, after = (1000 * statistics.median(side) for side in times)
    print(f"{title}: {median:.2f}x ({low:.2f} to {high:.2f}); {after:.0f} ms against {before:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank_program", help="the path of //benchmarks/asr:rank")
    parser.add_argument("--rows", type=int, default=16, help="over both ranks")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--pairs", type=int, default=40)
    args = parser.parse_args()
    sizes = [f"--rows={args.rows // RANKS}", f"--frames={args.frames}"]
    peer = [sys.executable, str(Path(__file__).with_name("ddp_rank.py"))]
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(contextlib.closing(Job([args.rank_program, *sizes])))
        parameters = ours.answer()
        ddp = stack.enter_context(contextlib.closing(Job([*peer, *sizes])))
        if ddp.answer() != parameters:
            sys.exit("the two models differ in size")
        like_ddp = [args.rank_program, *sizes, "--per_shard"]
        per_shard = stack.enter_context(contextlib.closing(Job(like_ddp)))
        per_shard.answer()
        for job in (ours, per_shard, ddp):
            job.seconds_per_step(5)
        print(f"{parameters} parameters, {args.rows} rows of {args.frames} frames")
        compare("Tutti with per-shard BatchNorm against DDP", ddp, per_shard, args.pairs)
        compare("Tutti with whole-batch BatchNorm against DDP", ddp, ours, args.pairs)
        compare("Tutti against itself", ours, ours, args.pairs)


if __name__ == "__main__":
    main()
