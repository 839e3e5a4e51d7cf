#!/usr/bin/env bash
# Drawn programs give one process's answer on two and three ranks.
set -euo pipefail
export TIMEOUT_SECONDS=30

for ranks in 2 3; do
  dp/launcher/launch --nproc="$ranks" -- tests/processes/rank --gtest_filter='PropertyRanks.*' --gtest_fail_fast
done
