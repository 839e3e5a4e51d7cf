#!/bin/bash
# Trains on real speech, then scores the saved model on other replicas.
# Arguments: the corpus's folder in TUTTI_DATA, the highest WER to accept, then the trainer's flags.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

corpus=${TUTTI_DATA:?name the folder that holds $1/}/$1
succeeds asr/train --train="$corpus/train.jsonl" --valid="$corpus/test.jsonl" --devices=2xcpu \
  --out=model "${@:3}"
wer_at_most model "$2"
grep '^WER' stdout >expected
succeeds asr/evaluate --model=model --data="$corpus/test.jsonl" --devices=3xcpu
grep '^WER' stdout | diff expected -
