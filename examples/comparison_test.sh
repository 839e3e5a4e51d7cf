#!/bin/bash
# On every layout and every rank, each example matches its plain one-device program, with no warning.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# matches RANKS PROGRAM ARGUMENT...
matches() {
  succeeds "${@:2}"
  [[ ! -s stderr ]] || fail "a warning from: ${*:2}"
  [[ $(grep -c 'largest differences' stdout) == "$1" ]] || fail "not $1 comparisons from: ${*:2}"
  cat stdout
}

for example in gan contrastive distillation; do
  for devices in 2xcpu 3xcpu sim:0,sim:1 sim:0,sim:1,sim:2; do
    echo "$example on $devices"
    matches 1 "examples/$example" "$devices"
  done
  for devices in cpu sim:0; do
    echo "$example on three ranks, each on $devices"
    matches 3 dp/launcher/launch --nproc=3 -- "$programs/examples/$example" "$devices"
  done
done
