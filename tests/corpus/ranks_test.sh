#!/usr/bin/env bash
# The corpus on two ranks.
set -euo pipefail
dp/launcher/launch --nproc=2 -- tests/corpus/corpus_test --gtest_brief=1
