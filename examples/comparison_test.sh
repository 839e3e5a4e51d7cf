#!/bin/bash
# On every layout and every rank, each example matches its plain one-device program, with no warning.
mpiexec=$1
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# matches RANKS PROGRAM ARGUMENT...
matches() {
  succeeds "${@:2}"
  [[ ! -s stderr ]] || fail "a warning from: ${*:2}"
  [[ $(grep -c 'largest differences' stdout) == "$1" ]] || fail "not $1 comparisons from: ${*:2}"
  cat stdout
}

for example in gan contrastive distillation ppo; do
  for devices in 2xcpu 3xcpu sim:0,sim:1 sim:0,sim:1,sim:2; do
    echo "$example on $devices"
    matches 1 "examples/$example" "$devices"
  done
  for devices in cpu sim:0; do
    echo "$example on three ranks, each on $devices"
    matches 3 dp/launcher/launch --nproc=3 -- "$programs/examples/$example" "$devices"
  done
done

# The last of three ranks does not train. MPI keeps to shared memory.
export UCX_TLS=sm,self MPIR_CVAR_CH4_NETMOD=ucx MPIEXEC_TIMEOUT=120
for devices in 3xcpu sim:0,sim:1,sim:2; do
  echo "pinn on $devices, alone and under mpiexec"
  matches 1 examples/pinn "$devices"
  matches 2 "$mpiexec" -iface lo -n 3 "$programs/examples/pinn" "$devices"
done

# killed_and_resumed RANKS DEVICES: the points have grown twice by then.
killed_and_resumed() {
  local command=(dp/launcher/launch --nproc="$1" -- "$programs/examples/splats" "splats-$1-$2" "$2")
  echo "splats on $1 ranks, each on $2"
  if "$programs/${command[0]}" "${command[@]:1}" 7 >stdout 2>stderr; then fail "splats was not killed"; fi
  grep -q '^Step 1: 12 points' stdout || fail "splats did not start"
  matches "$1" "${command[@]}"
  [[ $(head -n 1 stdout) =~ ^Step\ 8:\ ([0-9]+) && ${BASH_REMATCH[1]} -gt 12 ]] || fail "splats did not resume with more points"
}
killed_and_resumed 1 3xcpu
killed_and_resumed 1 sim:0,sim:1,sim:2
killed_and_resumed 3 cpu
