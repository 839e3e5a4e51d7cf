#!/usr/bin/env bash
# With a fixed number of shards, ranks and replicas give the bits of one device.
set -euo pipefail

run() { DEVICES=$2 dp/launcher/launch --nproc="$1" -- tests/processes/rank --gtest_filter='BitRanks.*'; }
run 2 cpu
run 4 cpu
run 2 2xcpu
TUTTI_SHARED_MEMORY=0 run 3 sim:0,sim:1
