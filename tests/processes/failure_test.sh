#!/usr/bin/env bash
# A rank that is killed, stopped or missing, and a port that is taken, end in a message.
set -euo pipefail
rank=tests/processes/rank
log=${TEST_TMPDIR:?}/log
# Some ranks are meant to fail, so their reports are not this test's.
unset XML_OUTPUT_FILE
export MASTER_ADDR=127.0.0.1 TIMEOUT_SECONDS=8
# shellcheck disable=SC2016  # The launcher's child expands it.
MASTER_PORT=$(dp/launcher/launch --nproc=1 -- sh -c 'echo "$MASTER_PORT"')
export MASTER_PORT
trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || true' EXIT

# Without a launcher, so that nothing but the time-out can end the others.
lose() {
  local victim=$1 signal=$2 pids=()
  for index in 0 1 2; do
    VICTIM=$victim SIGNAL=$(kill -l "$signal") RANK=$index WORLD_SIZE=3 "$rank" --gtest_filter='Loses.*' &
    pids+=($!)
  done
  for index in 0 1 2; do
    [[ $index == "$victim" ]] || wait "${pids[index]}"
  done
  kill -KILL "${pids[victim]}" 2>/dev/null || true
  wait "${pids[victim]}" || true
}
for TUTTI_SHARED_MEMORY in 1 0; do
  export TUTTI_SHARED_MEMORY
  lose 0 KILL
  lose 2 KILL
  lose 1 STOP
done

# Of two processes that both claim rank 0, one finds the port taken and the other waits in vain.
export RANK=0 WORLD_SIZE=2 TIMEOUT_SECONDS=4
"$rank" --gtest_filter='Loses.*' >>"$log" 2>&1 &
if "$rank" --gtest_filter='Loses.*' >>"$log" 2>&1 || wait $!; then exit 1; fi
cat "$log"
grep -q "cannot listen on 127.0.0.1:$MASTER_PORT .*set MASTER_PORT" "$log"
grep -q "could not meet all 2 ranks within 4 s" "$log"
