#!/bin/bash
# Folders that a release wrote give the same transcripts, and resume with the same losses.
# Arguments: the release, then `tiny` for its folders in this repository or `full` for those in
# TUTTI_DATA. expected/ has what that release's own programs printed.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

expected=$programs/tests/released/$1/expected/$2

# transcribes FOLDER EXPECTED FILE...
transcribes() {
  succeeds asr/transcribe --model="$1" --devices=2xcpu "${@:3}"
  diff "$2" stdout || fail "$1 gives other transcripts"
}

# resumes FOLDER PROGRAM ARGUMENT...
# A later step's loss is right only if the weights, the optimizer's state, the order of the batches
# and the random draws all came back.
resumes() {
  succeeds "${@:2}" --resume --out="$1" --log_every=1 --devices=cpu
  has stderr '^Resuming after step [1-9]'
  losses_agree "$expected/$1.losses" <(losses "$1" | head -n 4) 4 1e-3 ||
    fail "$1 resumes with other losses"
}

if [[ $2 == tiny ]]; then
  cp -RL --no-preserve=mode "$programs/tests/released/$1/stored"/* .
  speech=(--train=speech/clips.jsonl --valid=speech/clips.jsonl --batch_size=2)
  for model in asr_ctc asr_transducer; do
    transcribes $model "$expected/$model.json" --format=json speech/{one,two,one_two,two_one}.wav
    cp -R $model $model.init
  done
  resumes asr_ctc asr/train "${speech[@]}" --init=asr_ctc.init --learning_rate=0.01 --epochs=80
  resumes asr_transducer asr/train "${speech[@]}" --init=asr_transducer.init --learning_rate=0.03 --epochs=240
  images=(--cells=3 --channels=2 --train_size=64 --batch_size=16 --epochs=4)
  resumes nas_classifier nas/train "${images[@]}" --auxiliary_weight=0 --genotype=nas_search
  resumes nas_search nas/search "${images[@]}" --nodes=2 --ops=none,skip_connect,max_pool_3x3,dil_conv_3x3
else
  cp -RL --no-preserve=mode "${TUTTI_DATA:?name the folder that holds released/}/released/$1"/* .
  ln -s "$TUTTI_DATA/fsdd" fsdd
  speech=(--train=fsdd/test.jsonl --valid=fsdd/test.jsonl --batch_size=16 --epochs=13)
  for model in asr_ctc asr_transducer; do transcribes $model $model.txt fsdd/audio/?_*_0.wav; done
  resumes asr_ctc asr/train "${speech[@]}"
  resumes asr_transducer asr/train "${speech[@]}" --head=transducer --tokens=pieces --vocab_size=30
  resumes nas_classifier nas/train --cells=3 --channels=8 --epochs=2 --genotype=nas_search/genotype.json
  resumes nas_search nas/search --cells=3 --channels=4 --epochs=3
fi
