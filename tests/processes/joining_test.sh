#!/usr/bin/env bash
# Where the ranks listen, what they say when they cannot connect, and what they log while they wait.
set -euo pipefail
rank=tests/processes/rank
# Some ranks are meant to fail, so their reports are not this test's.
unset XML_OUTPUT_FILE
export MASTER_ADDR=127.0.0.1 MASTER_PORT TIMEOUT_SECONDS=90
trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || true' EXIT
declare -A pids

new_port() {
  # shellcheck disable=SC2016  # The launcher's child expands it.
  MASTER_PORT=$(dp/launcher/launch --nproc=1 -- sh -c 'echo "$MASTER_PORT"')
}

# start NAME CASE VARIABLE=VALUE...
start() {
  env "${@:3}" "$rank" --gtest_filter="Joins.$2" >"${TEST_TMPDIR:?}/$1" 2>&1 &
  pids[$1]=$!
}

fail() {
  echo "FAILED: $1 $2"
  cat "$TEST_TMPDIR/$1"
  exit 1
}

passes() { wait "${pids[$1]}" || fail "$1" "failed"; }
fails() { ! wait "${pids[$1]}" || fail "$1" "passed"; }

# logs NAME COUNT PATTERN
logs() { [[ $(grep -Ec -- "$3" "$TEST_TMPDIR/$1") == "$2" ]] || fail "$1" "lacks $2 of '$3'"; }

awaits() {
  until grep -Eq -- "$2" "$TEST_TMPDIR/$1"; do
    kill -0 "${pids[$1]}" || fail "$1" "ended without '$2'"
    sleep 0.2
  done
}

echo "Ranks of MPICH on one machine, whatever their restart counts"
new_port
for r in 0 1; do
  start mpich$r AndListensOnLoopbackOnly MASTER_ADDR= PMI_RANK=$r PMI_SIZE=2 MPI_LOCALNRANKS=2 \
    TORCHELASTIC_RESTART_COUNT=$r
done
for r in 0 1; do
  passes mpich$r
  logs mpich$r 0 'has waited'
done

echo "Every rank hears why one cannot connect, long before the time-out"
for culprit in 0 1; do
  new_port
  SECONDS=0
  start culprit AndListensOnLoopbackOnly RANK=$culprit WORLD_SIZE=2 GLOO_SOCKET_IFNAME=absent0
  start other AndListensOnLoopbackOnly RANK=$((1 - culprit)) WORLD_SIZE=2
  for name in culprit other; do
    fails $name
    logs $name 1 "cannot connect to each other: rank $culprit, at GLOO_SOCKET_IFNAME=absent0, failed"
  done
  ((SECONDS < TIMEOUT_SECONDS / 2)) || fail other "took $SECONDS s"
done

echo "Four jobs that wait, side by side"
new_port
for r in 0 1 2; do start barrier$r AndTheLastRankIsLateForABarrier RANK=$r WORLD_SIZE=3; done
new_port
for r in 0 1; do start frozen$r AndRankZeroFreezesWithItsStore RANK=$r WORLD_SIZE=2 TIMEOUT_SECONDS=20; done
new_port
early_port=$MASTER_PORT
start early1 AndListensOnLoopbackOnly RANK=1 WORLD_SIZE=2
new_port
for r in 0 2; do start join$r AndListensOnLoopbackOnly RANK=$r WORLD_SIZE=3; done

joining='s in ProcessGroup::from_environment\(\) for'
for r in 0 2; do awaits join$r "rank $r has waited [0-9]+ $joining rank 1\."; done
start join1 AndListensOnLoopbackOnly RANK=1 WORLD_SIZE=3
awaits early1 "rank 1 has waited [0-9]+ $joining rank 0 at 127.0.0.1:$early_port .*refused"
start early0 AndListensOnLoopbackOnly RANK=0 WORLD_SIZE=2 MASTER_PORT="$early_port"
for name in join{0,1,2} early{0,1} barrier{0,1,2} frozen1; do passes "$name"; done

for r in 0 1; do
  logs barrier$r 2 "rank $r has waited [12][0-9] s in ProcessGroup::barrier\(\) for rank 2\."
  logs barrier$r 0 'has waited .* in ProcessGroup::all_gather'
done
logs barrier2 0 'has waited .* in ProcessGroup::barrier'
awaits frozen1 "rank 1 has waited .* in ProcessGroup::barrier.* store on rank 0's machine does not answer"
