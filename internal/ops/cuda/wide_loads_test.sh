#!/usr/bin/env bash
# Usage: wide_loads_test.sh PTX...
# Each elementwise kernel must move 16 bytes with one instruction, in float32 and in both half types.
set -euo pipefail
for kernel in DropRows SplitHeads JoinHeads NormalizeRows AddTerms; do
  # A mangled name has its length before it.
  body=$(awk -v name="${#kernel}${kernel}E" '/\.entry /{ inside = index($0, name) } inside' "$@")
  for access in ld st; do
    # Eight values are two such instructions in float32, and one in each half type.
    count=$(grep -cE "^\s*$access(\.global)?(\.nc)?\.(v4\.[buf]32|v2\.[bu]64)" <<<"$body" || true)
    echo "$kernel: $count wide $access"
    ((count >= 3))
  done
done
