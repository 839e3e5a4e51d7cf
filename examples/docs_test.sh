#!/usr/bin/env bash
# Every C++ block of these pages must stand in guide_test.cc, apart from white space and includes.
set -euo pipefail

compiled=$(tr -d ' \n' <examples/guide_test.cc)
status=0
for page in README.md docs/dp.md docs/nas.md docs/processes.md; do
  blocks=$(awk '/^```cpp$/ { inside = 1; next }
                /^```$/ && inside { inside = 0; print "" }
                inside && !/^#include/ { gsub(/ /, ""); printf "%s", $0 }' "$page")
  [[ -n $blocks ]] || status=1
  while read -r block; do
    if [[ $compiled != *"$block"* ]]; then
      echo "$page has a block that examples/guide_test.cc lacks: $block"
      status=1
    fi
  done <<<"$blocks"
done
exit $status
