#!/usr/bin/env bash
# Usage: run [gpu|multi_gpu|cpu|benchmarks] [PATTERN]
# Runs the packed programs whose paths contain PATTERN, on the PyTorch that python3 imports or that
# LIBTORCH_ROOT names. It must be the version that the bundle was built against.
set -euo pipefail

mode=${1:-gpu}
case $mode in
  gpu) export GTEST_FILTER='*Cuda*' ;;
  multi_gpu) export GTEST_FILTER='*MultiGpu*' ;;
  cpu) export GTEST_FILTER='-*Cuda*:*MultiGpu*' ;;
  benchmarks) ;;
  *)
    echo "usage: run [gpu|multi_gpu|cpu|benchmarks] [PATTERN]" >&2
    exit 1
    ;;
esac

bundle=$(dirname "$(realpath "$0")")
torch=${LIBTORCH_ROOT:-$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' 2>/dev/null || true)}
if [[ ! -e $torch/lib/libtorch_cpu.so ]]; then
  echo "no PyTorch found: activate its environment, or set LIBTORCH_ROOT to its torch folder" >&2
  exit 1
fi
libraries=$(printf '%s:' "$bundle/lib" "$(realpath "$torch")"/{lib,../nvidia/*/lib})
export LD_LIBRARY_PATH=${libraries%:}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export RUNFILES_DIR=$bundle/runfiles TEST_SRCDIR=$bundle/runfiles TEST_WORKSPACE=tutti
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$bundle/runfiles/tutti"

passed=0
failed=0
while IFS=: read -r kind program; do
  [[ $program == *"${2:-}"* ]] || continue
  case $mode:$kind in
    benchmarks:benchmark) command=("$program" "--benchmark_filter=${BENCHMARK_FILTER:-Cuda}") ;;
    benchmarks:*) continue ;;
    *:gtest) command=("$program" --gtest_brief=1) ;;
    "$mode:$mode") command=(env -u GTEST_FILTER "$program") ;;
    *) continue ;;
  esac
  echo "== $program"
  if TEST_TMPDIR=$(mktemp -d -p "$scratch") timeout 600 "${command[@]}" </dev/null; then
    passed=$((passed + 1))
  else
    failed=$((failed + 1))
    echo "== FAILED $program"
  fi
done <"$bundle/programs"
echo "$passed passed, $failed failed"
[[ $failed -eq 0 && $passed -gt 0 ]]
