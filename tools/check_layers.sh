#!/usr/bin/env bash
# Fails if a file includes another package's internal/ folder. Bazel's visibility checks what a target
# depends on, but not the headers that it reaches through its dependencies. Benchmarks may look inside.
set -euo pipefail
cd "$(dirname "$0")/.."
git grep --untracked -E '^#include "tutti/[^"]+/internal/' -- '*.cc' '*.h' ':!benchmarks' |
  awk -F '#include "tutti/' '{ owner = $2; sub(/\/internal\/.*/, "/", owner) }
    index($1, owner) != 1 { print; crossed = 1 }
    END { exit crossed }'
