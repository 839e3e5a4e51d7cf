#!/bin/bash
set -eu

# check STATUS TEXT ARGUMENTS...
check() {
  local status=0 output
  output=$(device/list "${@:3}" 2>&1) || status=$?
  if [[ $status != "$1" || $output != *"$2"* || ($1 != 0 && $output == *$'\n'*) ]]; then
    printf 'list %s: expected status %s and "%s", got %s and:\n%s\n' "${*:3}" "$1" "$2" \
      "$status" "$output"
    exit 1
  fi
}

check 0 "--devices=auto chooses "
check 0 $'chooses cpu cpu sim:3\n3 replicas, as requested' --devices=2xcpu,sim:3
check 0 "--devices (default: auto)" --help
check 1 'unknown device "tpu"' --devices=tpu
check 1 "did you mean --devices=cpu?" cpu
