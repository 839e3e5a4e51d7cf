#!/bin/bash
# The speech programs under signals, and with streams that are closed.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh
# shellcheck source=tests/support/stopping.sh
source "$programs/tests/support/stopping.sh"

speak_clips data
stops_well 'To transcribe' "$programs/asr/train" --train=data/clips.jsonl --valid=data/clips.jsonl \
  --batch_size=2 --devices=cpu --log_every=1

echo 'The transcriber ends quietly when its reader has gone'
# The audio comes only once the pipe has lost its reader.
mkfifo pipe late.wav
env --default-signal=PIPE "$programs/asr/transcribe" --model=closed late.wav >pipe 2>stderr &
: <pipe
cat data/one.wav >late.wav
ends $! 141
[[ ! -s stderr ]] || fail "it complained"
