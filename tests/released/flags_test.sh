#!/bin/bash
# Every flag of a release is still accepted. Argument: the release.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# A command either succeeds, or gets past all its flags and stops at the input named `absent`.
accepts() {
  if [[ $* != *absent* ]]; then
    succeeds "$@"
  elif run "$@" || ! grep -q '^error: .*absent' stderr; then
    fail "it did not get as far as its input: $*"
  fi
}

commands=0
while read -ra command; do
  [[ ${command[0]:-#} != '#' ]] || continue
  accepts "${command[@]}" </dev/null
  commands=$((commands + 1))
done <"$programs/tests/released/$1/commands.txt"
((commands > 0)) || fail "no command was read"

if (accepts asr/train --train=absent --no_such_flag=1) 2>/dev/null; then fail "an unknown flag passes"; fi
if (accepts asr/train --train=absent --head=other) 2>/dev/null; then fail "an unknown value passes"; fi
