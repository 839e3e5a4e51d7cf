#!/bin/bash
# What every trainer promises with --shards. Source programs.sh first.
: "${programs:?}"

# survives_a_move NAME STEPS PROGRAM ARGUMENT...: NAME-unbroken runs on two replicas. NAME-moved is
# killed on three ranks after that many steps, and resumed on one device with three threads. Both
# must have the same losses and write the same model.
survives_a_move() {
  local unbroken=$1-unbroken moved=$1-moved command=("${@:3}" --log_every=1)
  succeeds "${command[@]}" --shards=4 --devices=2xcpu --out="$unbroken"

  # shellcheck disable=SC2016
  "$programs/dp/launcher/launch" --nproc=3 -- bash -c 'echo $$ >"pid.$RANK"; exec "$@"' - \
    "$programs/$3" "${command[@]:1}" --shards=4 --devices=cpu --checkpoint_seconds=0 \
    --out="$moved" >stdout 2>stderr &
  # A step is logged before it is saved.
  until has_steps "$moved" $(($2 + 1)); do
    kill -0 $! || fail "the ranks of $moved ended too soon"
    sleep 0.01
  done
  # The launcher may have ended the last of them already.
  kill -KILL "$(<pid.0)" "$(<pid.1)" "$(<pid.2)" || true
  ends $! 1

  OMP_NUM_THREADS=3 MKL_DYNAMIC=false succeeds "${command[@]}" --devices=cpu --resume --out="$moved"
  has stderr '^Devices: cpu \('
  has stderr '^Shards: 4 '
  has stderr '^Resuming after step [1-9]'
  has stderr '^Step [0-9]+: loss'
  diff <(numbered_losses "$unbroken") <(numbered_losses "$moved") || fail "$moved has other losses"
  cmp {"$unbroken","$moved"}/model.safetensors || fail "$moved wrote another model"
}

# A step that was lost and taken again appears once, if it had the same loss.
numbered_losses() { sed -n 's/.* Step //p' "$1/train.log" | sort -n | uniq; }

# keeps_its_shards FOLDER PROGRAM ARGUMENT...: FOLDER has a run with four.
keeps_its_shards() {
  if run "${@:2}" --shards=3 --resume --out="$1"; then fail "$1 resumed with other shards"; fi
  has stderr '^error: .* has --shards 4, but this run has 3'
  refuses '--shards' "${@:2}" --shards=1025 --out=never
}
