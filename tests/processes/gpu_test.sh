#!/usr/bin/env bash
# Two processes on one GPU: through the host, and then through NCCL.
set -euo pipefail
launch=dp/launcher/launch
rank=tests/processes/rank

DEVICES=cuda:0 "$launch" --nproc=2 -- "$rank" --gtest_filter='Ranks.*'

# NCCL refuses two ranks on one card, unless it takes them for two machines. It then uses sockets.
export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_DEBUG=VERSION
# shellcheck disable=SC2016  # Each rank expands it.
as_hosts=(sh -c 'NCCL_HOSTID=host$RANK exec "$@"' sh)
DEVICES=2xcuda:0 "$launch" --nproc=2 -- "${as_hosts[@]}" "$rank" --gtest_filter='Ranks.*' 2>&1 | tee "${TEST_TMPDIR:?}/log"
grep -q 'NCCL version' "$TEST_TMPDIR/log"

# Each rank hides its status, or the launcher would stop the survivor while NCCL is still aborting.
DEVICES=cuda:0 timeout 90 "$launch" --nproc=2 -- sh -c '"$@" || true' sh "${as_hosts[@]}" "$rank" \
  --gtest_filter='Loses.*' 2>&1 | tee "$TEST_TMPDIR/log"
grep -q 'PASSED.*1 test' "$TEST_TMPDIR/log"
