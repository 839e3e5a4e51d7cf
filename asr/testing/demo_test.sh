#!/bin/bash
# With no flags the trainer learns synthetic digits, and the command that it ends with works.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

succeeds asr/train
has stderr 'speech is synthetic'
has stderr '^Devices: .+ \(.+\)'
has stdout 'unseen strings'
has stdout '^WER: '
has stdout '^  heard: [a-z]'
wer_at_most runs/asr-* 5

texts() { sed 's/.*"text"://' runs/asr-*/speech/"$1".jsonl | sort -u; }
[[ -z $(comm -12 <(texts train) <(texts valid)) ]] || fail "a validation string was trained on"

tail -n 1 stdout | sed 's/.*transcribe -- //' >arguments
xargs "$programs/asr/transcribe" <arguments >stdout
has stdout $'valid-000.wav\t[a-z]+( [a-z]+)+$'
