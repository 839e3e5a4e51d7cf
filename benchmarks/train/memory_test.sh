#!/bin/bash
# Saving and resuming add at most a quarter to a rank's peak memory in training.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# stays_lean PROGRAM ARGUMENT...
stays_lean() {
  succeeds "$@"
  mv stdout first
  succeeds "$@"
  has stdout resumed
  awk '{ print } $3 == "trained" && !($2 in trained) { trained[$2] = $4 }
    $2 in trained && $4 > 1.25 * trained[$2] { bad = 1 } END { exit bad }' first stdout ||
    fail "too much memory in: $*"
  rm -r run
}

stays_lean benchmarks/train/memory run 1 plain
stays_lean dp/launcher/launch --nproc=2 -- "$programs/benchmarks/train/memory" run 20 sharded
