#!/usr/bin/env bash
# Runs the tests, then compute-sanitizer, then the comparison with PyTorch, and writes one report.
# Each part leaves its log and result in the folder, so a later call goes on where this one ended.
set -euo pipefail

usage() {
  cat >&2 <<END
usage: report [--seconds=N] [--rehearse] [FOLDER]
Writes FOLDER/report.md; the folder is tutti-report by default. No part takes over nine minutes.
  --seconds=N  Stops after that time, with status 2 if parts remain. Call it again to go on.
  --rehearse   Needs no GPU: runs the tests for the CPU, and compares on a simulated device.
END
  exit 1
}

readonly kLongestPart=540
seconds=
folder=
tests=gpu
comparison=(--device=cuda --compile_seconds=170)
for argument; do
  case $argument in
    --seconds=*)
      seconds=${argument#*=}
      [[ $seconds =~ ^[1-9][0-9]{0,8}$ ]] || usage
      ;;
    --rehearse) tests=cpu comparison=(--device=sim --rounds=2) ;;
    -*) usage ;;
    *)
      [[ -z $folder ]] || usage
      folder=$argument
      ;;
  esac
done
folder=$(realpath -m "${folder:-tutti-report}")
bundle=$(dirname "$(realpath "$0")")

# Results of another build or of a rehearsal must not pass for this one's.
identity="$tests $(cat "$bundle/build")"
mkdir -p "$folder/parts"
[[ -e $folder/parts/identity ]] || echo "$identity" >"$folder/parts/identity"
if [[ $(<"$folder/parts/identity") != "$identity" ]]; then
  echo "error: $folder has the results of another bundle or mode; name another folder" >&2
  exit 1
fi

names=()
started=0
remaining=0

# part NAME ARGUMENT...: gives the arguments to `run`, unless that is done or the time is over.
part() {
  local files=$folder/parts/${#names[@]} limit=$kLongestPart start=$SECONDS status=0 result
  names+=("$1")
  [[ ! -e $files.result ]] || return 0
  if [[ -n $seconds ]] && ((seconds - SECONDS < limit)); then limit=$((seconds - SECONDS)); fi
  if ((started > 0 && (remaining > 0 || limit < 1))); then
    remaining=$((remaining + 1))
    return
  fi
  echo "== $1"
  started=$((started + 1))
  # An interrupt lets the comparison end its own processes.
  timeout --signal=INT --kill-after=10 $((limit > 1 ? limit : 1)) "$bundle/run" "${@:2}" \
    </dev/null >"$files.log" 2>&1 &
  running=$!
  wait "$running" || status=$?
  running=
  case $status in
    0) result=passed ;;
    124 | 137)
      result="FAILED: stopped"
      # It gets the whole time in the next call.
      if ((started > 1 && limit < kLongestPart)); then
        remaining=1
        return
      fi
      ;;
    *) result=FAILED ;;
  esac
  if [[ $2 == sanitize && $result == FAILED ]] && grep -q 'Device not supported' "$files.log"; then
    result="not run: compute-sanitizer does not support this device"
  fi
  echo "$result | $((SECONDS - start))" | tee "$files.result"
}

describe_machine() {
  echo "Bundle $(cat "$bundle/build"), on $(date -u +%F)."
  [[ $tests == gpu ]] || echo "**This is a rehearsal without a GPU. Its times mean nothing.**"
  python3 -c 'import importlib.metadata as m; print("PyTorch", m.version("torch") + ".")' 2>/dev/null || true
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || echo "nvidia-smi finds no GPU."
  [[ $tests == cpu ]] || $sanitizer || echo "compute-sanitizer is not installed, so it has not run."
}

write_report() {
  local i files
  printf '# Report\n\n%s\n\n| Part | Result | Seconds |\n|---|---|---|\n' "$(describe_machine)"
  for i in "${!names[@]}"; do
    echo "| ${names[i]} | $(cat "$folder/parts/$i.result" 2>/dev/null || echo 'not run yet |') |"
  done
  for i in "${!names[@]}"; do
    files=$folder/parts/$i
    [[ -e $files.result ]] || continue
    if [[ ${names[i]} == compare* || $(<"$files.result") == FAILED* ]]; then
      printf '\n## %s\n\nThe end of parts/%s.log:\n\n' "${names[i]}" "$i"
      tail -n 60 "$files.log" | sed 's/^/    /'
    fi
  done
}

# `timeout` has a process group of its own, which the terminal's signals do not reach.
running=
trap '[[ -z $running ]] || { kill -INT "$running"; wait "$running"; }; exit 130' INT TERM

mapfile -t programs < <(grep -E "^(gtest|kernels|$tests):" "$bundle/programs")
for program in "${programs[@]}"; do
  TUTTI_CUDA_KERNELS=0 part "test ${program#*:}" "$tests" "${program#*:}"
  [[ $tests == cpu ]] || TUTTI_CUDA_KERNELS=1 part "test ${program#*:}, with kernels" gpu "${program#*:}"
done

sanitizer=false
if [[ $tests == gpu ]] && command -v compute-sanitizer >/dev/null; then sanitizer=true; fi
for program in "${programs[@]}"; do
  if ! $sanitizer || [[ $program != kernels:* ]]; then continue; fi
  for tool in memcheck racecheck synccheck; do
    TUTTI_CUDA_KERNELS=1 part "$tool ${program#*:}" sanitize $tool "${program#*:}"
  done
done

for key in mel transducer_loss conformer_step supernet_step; do
  part "compare $key" compare "${comparison[@]}" --json="$folder/$key.json" $key
done

write_report >"$folder/report.md"
failed=$(grep -c '^| .* | FAILED' "$folder/report.md" || true)
echo "Wrote $folder/report.md: ${#names[@]} parts, $failed failed, $remaining remain."
((remaining == 0)) || exit 2
((failed == 0))
