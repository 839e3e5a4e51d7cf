#!/usr/bin/env bash
# Two processes with a GPU each, through NCCL.
set -euo pipefail
DEVICES=cuda:all NCCL_DEBUG=VERSION dp/launcher/launch --nproc=2 -- tests/processes/rank \
  --gtest_filter='Ranks.*' 2>&1 | tee "${TEST_TMPDIR:?}/log"
grep -q 'NCCL version' "$TEST_TMPDIR/log"
