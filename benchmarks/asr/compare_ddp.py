"""Times a Conformer step on two processes of Tutti and on two of PyTorch DDP over Gloo, in pairs."""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

from benchmarks.yardstick.jobs import Job, quartiles, take_turns

RANKS = 2


def compare(title: str, baseline: Job, contender: Job, pairs: int) -> None:
    times = take_turns([baseline, contender], steps=2, rounds=pairs)
    low, median, high = quartiles(*times)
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
        ours = stack.enter_context(contextlib.closing(Job([args.rank_program, *sizes], RANKS)))
        parameters = ours.answer()
        ddp = stack.enter_context(contextlib.closing(Job([*peer, *sizes], RANKS)))
        if ddp.answer() != parameters:
            sys.exit("the two models differ in size")
        like_ddp = [args.rank_program, *sizes, "--per_shard"]
        per_shard = stack.enter_context(contextlib.closing(Job(like_ddp, RANKS)))
        per_shard.answer()
        for job in (ours, per_shard, ddp):
            job.seconds_per_step(5)
        print(f"{parameters} parameters, {args.rows} rows of {args.frames} frames")
        compare("Tutti with per-shard BatchNorm against DDP", ddp, per_shard, args.pairs)
        compare("Tutti with whole-batch BatchNorm against DDP", ddp, ours, args.pairs)
        compare("Tutti against itself", ours, ours, args.pairs)


if __name__ == "__main__":
    main()
