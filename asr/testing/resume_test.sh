#!/bin/bash
# A run that is killed or stopped at any moment ends with the weights of an unbroken one.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

speak_clips data
flags=(--train=data/clips.jsonl --valid=data/clips.jsonl --batch_size=2 --epochs=30 --head=transducer
  --speed_perturbation=0.1 --devices=2xcpu --log_every=1)
succeeds asr/train "${flags[@]}" --out=unbroken

# start FOLDER STEPS COMMAND...: leaves it running, as $pid, once it has taken that many more steps.
start() {
  local goal=$(($(steps "$1") + $2))
  "${@:3}" "${flags[@]}" --resume --out="$1" >stdout 2>stderr &
  pid=$!
  until (($(steps "$1") >= goal)); do
    kill -0 $pid || fail "the run ended too soon"
    sleep 0.005
  done
}

# stop SIGNAL STATUS
stop() {
  local status=0
  kill "-$1" $pid
  wait $pid || status=$?
  [[ $status == "$2" ]] || fail "status $status after SIG$1"
}

echo 'SIGKILL, 20 times: in start-up, in steps, in validation and in writing'
RANDOM=1
for kill in {1..20}; do
  # Every other run saves after each step, so that many are cut down while they write.
  start killed $((kill % 5 == 1 ? 0 : 1 + RANDOM % 4)) "$programs/asr/train" --checkpoint_seconds=$((kill % 2 * 300))
  sleep "0.0$((RANDOM % 5))$((RANDOM % 10))"
  stop KILL 137
done
succeeds asr/train "${flags[@]}" --resume --out=killed
has stderr '^Resuming after step [1-9]'
cmp unbroken/model.safetensors killed/model.safetensors
metrics() { sed -E 's/"seconds":[^,]+//' "$1/metrics.jsonl"; }
cmp <(metrics unbroken) <(metrics killed)

echo 'SIGINT and SIGTERM save, also under the launcher, and any number of replicas continues'
start stopped 3 "$programs/asr/train"
stop INT 130
has stderr "^Stopped after step $(steps stopped)\\. .*--resume"
succeeds asr/transcribe --model=stopped data/one.wav
start stopped 3 "$programs/dp/launcher/launch" --nproc=2 -- "$programs/asr/train"
stop TERM 143
has stderr "^Stopped after step $(steps stopped)\\. "
succeeds asr/train "${flags[@]}" --resume --out=stopped --devices=3xcpu
[[ $(steps stopped) == $(steps unbroken) ]] || fail "a step was lost or repeated"

echo "A checkpoint holds every rank's share of the optimizer's state"
two_ranks=(--nproc=2 -- "$programs/asr/train")
succeeds dp/launcher/launch "${two_ranks[@]}" "${flags[@]}" --out=ranks
start ranks_stopped 3 "$programs/dp/launcher/launch" "${two_ranks[@]}"
stop TERM 143
succeeds dp/launcher/launch "${two_ranks[@]}" "${flags[@]}" --resume --out=ranks_stopped
cmp ranks/model.safetensors ranks_stopped/model.safetensors
