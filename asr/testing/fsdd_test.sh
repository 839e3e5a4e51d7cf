#!/bin/bash
# Trains on the Free Spoken Digit Dataset, then scores the saved model with the transcriber.
# Arguments: the highest WER to accept, then flags for the trainer.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

fsdd=${TUTTI_DATA:?name the folder that holds fsdd/}/fsdd
succeeds asr/train --train="$fsdd/train.jsonl" --valid="$fsdd/test.jsonl" --devices=2xcpu \
  --out=model "${@:2}"
has stdout 'in 300 words'
wer_at_most model "$1"

mapfile -t files < <(sed -E 's/.*"audio_filepath": *"([^"]*)".*/\1/' "$fsdd/test.jsonl")
succeeds asr/transcribe --model=model --devices=3xcpu "${files[@]/#/$fsdd/}"
wrong=$(sed -E 's/.*"text": *"([^"]*)".*/\1/' "$fsdd/test.jsonl" | paste - stdout |
  awk -F '\t' '$1 != $3 { ++wrong } END { print wrong + 0 }')
((100 * wrong <= 300 * $1)) || fail "the transcriber got $wrong of 300 clips wrong"
