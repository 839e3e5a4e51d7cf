#!/bin/bash
# What the tests of the programs share. They run in their scratch folder.
set -euo pipefail

programs=$PWD
cd "$TEST_TMPDIR"

fail() {
  echo "FAILED: $*" >&2
  tail -n 40 stdout stderr >&2
  exit 1
}

# run PROGRAM ARGUMENT...: the output goes to the files stdout and stderr.
run() { "$programs/$1" "${@:2}" >stdout 2>stderr; }

succeeds() { run "$@" || fail "status $? from: $*"; }

# has FILE PATTERN
has() { grep -Eq -- "$2" "$1" || fail "$1 lacks '$2'"; }

# refuses PATTERN PROGRAM ARGUMENT...: status 1, and one line that matches.
refuses() {
  local status=0
  run "${@:2}" || status=$?
  [[ $status == 1 && $(wc -l <stderr) == 1 ]] || fail "status $status or not one line from: ${*:2}"
  has stderr "^error: .*$1"
}

# on_all_layouts PROGRAM NAME ARGUMENT...: writes NAME-1, -2 and -3 on that many replicas, and
# NAME-ranks on two processes.
on_all_layouts() {
  local replicas
  for replicas in 1 2 3; do succeeds "$1" "${@:3}" --devices=${replicas}xcpu --out="$2-$replicas"; done
  succeeds dp/launcher/launch --nproc=2 -- "$programs/$1" "${@:3}" --devices=cpu --out="$2-ranks"
}

# ends PID STATUS
ends() {
  local status=0
  wait "$1" || status=$?
  [[ $status == "$2" ]] || fail "status $status instead of $2"
}

eventually() {
  for _ in {1..3000}; do
    "$@" && return
    sleep 0.02
  done
  fail "never true: $*"
}

steps() { cat "$1/train.log" 2>/dev/null | grep -c ' Step ' || true; }
has_steps() { (($(steps "$1") >= $2)); }

losses() { sed -n 's/.* Step .*loss //p' "$1/train.log"; }

# losses_agree FILE FILE COUNT TOLERANCE: both have COUNT losses, equal to that relative tolerance.
losses_agree() {
  paste "$1" "$2" |
    awk -v count="$3" -v most="$4" 'NF != 2 || ($1 - $2) ^ 2 > (most * $1) ^ 2 { bad = 1; print } END { exit bad || NR != count }'
}

# same_losses NAME [TOLERANCE]: every NAME-* has the 20 losses of NAME-1, by default to a relative 1e-3.
same_losses() {
  local other
  for other in "$1"-*; do
    losses_agree <(losses "$1-1") <(losses "$other") 20 "${2:-1e-3}" ||
      fail "the losses of $1-1 and $other differ"
  done
}
