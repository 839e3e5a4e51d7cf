#!/usr/bin/env bash
# Several processes over loopback give one process's answer.
set -euo pipefail
launch=dp/launcher/launch
rank=tests/processes/rank

DEVICES=cpu "$launch" --nproc=2 -- "$rank" --gtest_filter='Ranks.*:HostRanks.*:OptimizerRanks.*'
DEVICES=2xcpu "$launch" --nproc=3 -- "$rank" --gtest_filter='Ranks.*:HostRanks.*:OptimizerRanks.*'
DEVICES=sim:0,sim:1 "$launch" --nproc=3 -- "$rank" --gtest_filter='Ranks.*:SimRanks.*:OptimizerRanks.*'
