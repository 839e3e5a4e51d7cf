#!/usr/bin/env bash
# Two jobs of two ranks get one loopback port. The caller sets `launch` to Tutti's launcher.
set -euo pipefail
unset RANK WORLD_SIZE TUTTI_JOB_ID
export GATES MASTER_ADDR=127.0.0.1 MASTER_PORT
gated_rank=$PWD/tests/cluster/gated_rank.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "FAILED: $*"
  tail -n 20 "$GATES"/*.log
  exit 1
}

eventually() {
  for _ in {1..6000}; do
    "$@" && return
    sleep 0.02
  done
  fail "never true: $*"
}

is_listening() { (: <>"/dev/tcp/127.0.0.1/$MASTER_PORT") 2>/dev/null; }

# ends RANK STATUS PATTERN
ends() {
  touch "$GATES/$1.go"
  eventually test -s "$GATES/$1.status"
  if [[ $(<"$GATES/$1.status") != "$2" ]] || ! grep -Eq -- "$3" "$GATES/$1.log"; then
    fail "$1 did not end with status $2 and '$3'"
  fi
}

# stay_apart PATTERN START...: START launches a job, whose ranks run the words that follow it. While
# job a waits for its rank 1, that of job b comes. PATTERN is in what that says of the two jobs.
stay_apart() {
  local job jobs=() rank
  echo "Two jobs under: ${*:2}"
  GATES=$(mktemp -d -p "$work")
  # shellcheck disable=SC2016  # The launcher's child expands it.
  MASTER_PORT=$("${launch:?}" --nproc=1 -- sh -c 'echo "$MASTER_PORT"')
  for job in a b; do
    JOB=$job "${@:2}" "$gated_rank" "${member:?}" </dev/null &
    jobs+=($!)
  done
  for rank in a0 a1 b0 b1; do eventually test -e "$GATES/$rank.ready"; done
  touch "$GATES/a0.go"
  eventually is_listening
  touch "$GATES/b0.go"
  ends b1 1 "found another job at 127.0.0.1:$MASTER_PORT: .*$1.*its own MASTER_PORT"
  ends b0 1 "cannot listen on 127.0.0.1:$MASTER_PORT .*set MASTER_PORT"
  ends a1 0 '^met a a$'
  ends a0 0 '^met a a$'
  for job in "${jobs[@]}"; do wait "$job" || fail "a launcher ended with status $?"; done
}
