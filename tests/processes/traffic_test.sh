#!/usr/bin/env bash
# With a fixed number of shards, the ranks move about as many bytes as an all-reduce does.
set -euo pipefail
export TUTTI_SHARED_MEMORY=0

for ranks in 4 8; do
  dp/launcher/launch --nproc="$ranks" -- tests/processes/rank --gtest_filter='TrafficRanks.*'
done
