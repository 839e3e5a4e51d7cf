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
  # No release printed confidences.
  diff "$2" <(sed -E 's/,"confidence":[0-9.]+//g' stdout) || fail "$1 gives other transcripts"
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

tiny_speech=(--train=speech/clips.jsonl --valid=speech/clips.jsonl --batch_size=2)
tiny_images=(--cells=3 --channels=2 --train_size=64 --batch_size=16)
fsdd=(--train=fsdd/test.jsonl --valid=fsdd/test.jsonl --batch_size=16 --epochs=13)

bcddb80_tiny() {
  for model in asr_ctc asr_transducer; do
    transcribes $model "$expected/$model.json" --format=json speech/{one,two,one_two,two_one}.wav
    cp -R $model $model.init
  done
  resumes asr_ctc asr/train "${tiny_speech[@]}" --init=asr_ctc.init --learning_rate=0.01 --epochs=80
  resumes asr_transducer asr/train "${tiny_speech[@]}" --init=asr_transducer.init --learning_rate=0.03 --epochs=240
  resumes nas_classifier nas/train "${tiny_images[@]}" --epochs=4 --auxiliary_weight=0 --genotype=nas_search
  resumes nas_search nas/search "${tiny_images[@]}" --epochs=4 --nodes=2 --ops=none,skip_connect,max_pool_3x3,dil_conv_3x3
}

bcddb80_full() {
  for model in asr_ctc asr_transducer; do transcribes $model $model.txt fsdd/audio/?_*_0.wav; done
  resumes asr_ctc asr/train "${fsdd[@]}"
  resumes asr_transducer asr/train "${fsdd[@]}" --head=transducer --tokens=pieces --vocab_size=30
  resumes nas_classifier nas/train --cells=3 --channels=8 --epochs=2 --genotype=nas_search/genotype.json
  resumes nas_search nas/search --cells=3 --channels=4 --epochs=3
}

# screened FOLDER: what a search knew of its candidates before it trained any.
screened() {
  grep -Eo '"genotype":"[^"]*"|"(latency_ms|multiply_adds|score)":[0-9.e-]+' "$1/candidates.json" | paste - - - - | sort
}

f63e42c_tiny() {
  cp -RL --no-preserve=mode "$programs"/tests/released/bcddb80/stored/{speech,asr_ctc,nas_search} .
  transcribes asr_shards "$expected/asr_shards.json" --format=json speech/{one,two,one_two,two_one}.wav
  resumes asr_shards asr/train "${tiny_speech[@]}" --init=asr_ctc --learning_rate=0.003 --epochs=8
  has stderr '^Shards: 2 '
  resumes nas_ranks nas/train "${tiny_images[@]}" --epochs=4 --auxiliary_weight=0 --genotype=nas_search

  cp -R nas_halving before
  resumes nas_halving nas/search "${tiny_images[@]}" --epochs=2 --nodes=2 --ops=skip_connect,max_pool_3x3,dil_conv_3x3 \
    --max_flops=1e6 --max_latency_ms=1000 --candidates=6 --finalists=4
  [[ $(screened before | wc -l) == 6 ]] || fail "the stored search lacks its candidates"
  diff <(screened before) <(screened nas_halving) || fail "the resumed search has other candidates"
  cmp before/latency.json nas_halving/latency.json || fail "the resumed search has other times"

  succeeds nas/train --genotype=macro_classifier --train_size=16 --epochs=1 --devices=cpu --out=again
  has again/genotype.json '"10000000"'
}

f63e42c_full() {
  transcribes asr_shards asr_shards.txt fsdd/audio/?_*_0.wav
  resumes asr_shards asr/train "${fsdd[@]}"
  resumes macro_classifier nas/train --genotype=macro_search --epochs=2
  succeeds examples/gpt2 gpt2/start gpt2/tokens.txt gpt2/run --pretrained=false --length=8 --batch_size=2 \
    --steps=9 --dropout=false --learning_rate=0.01 --devices=cpu
  losses_agree <(sed 's/.* //' gpt2.txt) <(sed -n 's/^Step [0-9]*: loss \([^ ]*\).*/\1/p' stdout) 3 1e-3 ||
    fail "gpt2 resumes with other losses"
}

if [[ $2 == tiny ]]; then
  cp -RL --no-preserve=mode "$programs/tests/released/$1/stored"/* .
else
  cp -RL --no-preserve=mode "${TUTTI_DATA:?name the folder that holds released/}/released/$1"/* .
  ln -s "$TUTTI_DATA/fsdd" fsdd
fi
"$1_$2"
