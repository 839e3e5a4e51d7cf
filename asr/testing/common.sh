#!/bin/bash
# What the tests of the speech programs share.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# The last WER in a model folder's metrics.
final_wer() { sed -En '$s/.*"valid_wer":([0-9.]+).*/\1/p' "$1/metrics.jsonl"; }

# wer_at_most FOLDER PERCENT
wer_at_most() {
  local wer
  wer=$(final_wer "$1")
  echo "WER: $wer%"
  awk -v wer="$wer" -v most="$2" 'BEGIN { exit !(wer != "" && wer <= most) }' ||
    fail "the WER is $wer%, above $2%"
}

# speak_clips FOLDER: seven clips of 12 words in all, listed in FOLDER/clips.jsonl.
speak_clips() {
  mkdir "$1"
  for text in one two three 'one two' 'two three' 'three one' 'one two three'; do
    "$TEST_SRCDIR/tutti_flite/flite" -voice kal -t "$text" -o "$1/$text.wav"
    echo "{\"audio_filepath\": \"$text.wav\", \"text\": \"$text\"}"
  done >"$1/clips.jsonl"
}
