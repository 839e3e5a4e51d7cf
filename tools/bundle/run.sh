#!/usr/bin/env bash
# Runs the packed programs on the PyTorch that python3 imports or that LIBTORCH_ROOT names. It must
# be the version that the bundle was built against.
set -euo pipefail

usage() {
  cat >&2 <<END
usage: run [gpu|multi_gpu|cpu|benchmarks] [PATTERN]  the programs whose paths contain PATTERN
       run sanitize TOOL [PATTERN]                   the kernels' tests under compute-sanitizer
       run compare [ARGUMENT...]                     benchmarks/compare
END
  exit 1
}

mode=${1:-gpu}
pattern=${2:-}
case $mode in
  gpu) export GTEST_FILTER='*Cuda*' ;;
  multi_gpu) export GTEST_FILTER='*MultiGpu*' ;;
  cpu) export GTEST_FILTER='-*Cuda*:*MultiGpu*' ;;
  sanitize)
    [[ $# -ge 2 ]] || usage
    # LibTorch's cache of memory would hide an access beyond a tensor.
    export GTEST_FILTER='*Cuda*' PYTORCH_NO_CUDA_MEMORY_CACHING=1
    tool=$2
    pattern=${3:-}
    ;;
  benchmarks | compare) ;;
  *) usage ;;
esac

bundle=$(dirname "$(realpath "$0")")
torch=${LIBTORCH_ROOT:-$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' 2>/dev/null || true)}
if [[ ! -e $torch/lib/libtorch_cpu.so ]]; then
  echo "no PyTorch found: activate its environment, or set LIBTORCH_ROOT to its torch folder" >&2
  exit 1
fi
libraries=$(printf '%s:' "$bundle/lib" "$(realpath "$torch")"/{lib,../nvidia/*/lib})
libraries=${libraries%:}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

if [[ $mode == compare ]]; then
  # Python and its compilers keep the host's libraries.
  worker=$bundle/runfiles/tutti/$(sed -n 's/^worker://p' "$bundle/programs")
  PYTHONPATH=$bundle/runfiles/tutti${PYTHONPATH:+:$PYTHONPATH} exec python3 -m benchmarks.yardstick.compare \
    --worker="env LD_LIBRARY_PATH=${libraries@Q} ${worker@Q}" "${@:2}"
fi

export LD_LIBRARY_PATH=$libraries
export RUNFILES_DIR=$bundle/runfiles TEST_SRCDIR=$bundle/runfiles TEST_WORKSPACE=tutti
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$bundle/runfiles/tutti"

passed=0
failed=0
while IFS=: read -r kind program; do
  [[ $program == *"$pattern"* ]] || continue
  case $mode:$kind in
    benchmarks:benchmark) command=("$program" "--benchmark_filter=${BENCHMARK_FILTER:-Cuda}") ;;
    sanitize:kernels) command=(compute-sanitizer --tool "$tool" --error-exitcode 1 "$program" --gtest_brief=1) ;;
    benchmarks:* | sanitize:*) continue ;;
    *:gtest | *:kernels) command=("$program" --gtest_brief=1) ;;
    "$mode:$mode") command=(env -u GTEST_FILTER "$program") ;;
    *) continue ;;
  esac
  echo "== $program"
  # In the foreground, so that whoever stops this script's process group stops the program too.
  if TEST_TMPDIR=$(mktemp -d -p "$scratch") timeout --foreground 600 "${command[@]}" </dev/null; then
    passed=$((passed + 1))
  else
    failed=$((failed + 1))
    echo "== FAILED $program"
  fi
done <"$bundle/programs"
echo "$passed passed, $failed failed"
[[ $failed -eq 0 && $passed -gt 0 ]]
