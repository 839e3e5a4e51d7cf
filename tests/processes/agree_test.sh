#!/usr/bin/env bash
# Several processes give one process's answer, through shared memory and over Gloo.
set -euo pipefail
launch=dp/launcher/launch
rank=tests/processes/rank

DEVICES=cpu "$launch" --nproc=2 -- "$rank" --gtest_filter='Ranks.*:HostRanks.*:OptimizerRanks.*'
DEVICES=2xcpu "$launch" --nproc=3 -- "$rank" --gtest_filter='Ranks.*:HostRanks.*:OptimizerRanks.*'
export TUTTI_SHARED_MEMORY=0
DEVICES=cpu "$launch" --nproc=2 -- "$rank" --gtest_filter='Ranks.*:HostRanks.*:OptimizerRanks.*'
DEVICES=sim:0,sim:1 "$launch" --nproc=3 -- "$rank" --gtest_filter='Ranks.*:SimRanks.*:OptimizerRanks.*'
