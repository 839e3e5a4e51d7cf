#!/bin/bash
# Runs the transcriber and the scorer on a video. The model is random, so the tracks are told apart
# by where they end.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

PATH=$TEST_SRCDIR/tutti_ffmpeg:$PATH
model=--model=$programs/asr/testdata/parakeet
ffmpeg -v error -f lavfi -i color=size=16x16:duration=9 -f lavfi -i anoisesrc=duration=1 \
  -itsoffset 5 -f lavfi -i anoisesrc=duration=2 -map 0 -map 1 -map 2 -c:v mpeg4 -c:a flac \
  -disposition:a:0 0 -disposition:a:1 default film.mkv

echo "The default track is read on the video's clock, and one line says which it is"
AV_LOG_FORCE_COLOR=1 succeeds asr/transcribe "$model" --format=json film.mkv
has stdout '"seconds":7[.,]'
has stderr '^warning: film.mkv: has 2 audio tracks.*track 1 was read'
printf '{"wav": "film.mkv", "start": %s, "wrd": "one"}\n' 5 6 >film.jsonl
succeeds asr/evaluate "$model" --data=film.jsonl
[[ $(grep -c 'track 1 was read' stderr) == 1 ]] || fail "the track was not named once"

echo '--track chooses another'
succeeds asr/transcribe "$model" --format=json --track=0 film.mkv
has stdout '"seconds":1[.,]'
if grep -q 'audio tracks' stderr; then fail "a chosen track gave a warning"; fi
if run asr/evaluate "$model" --data=film.jsonl --track=0; then fail "track 0 has no such clips"; fi
has stderr 'ends at 1 s, before the offset.*rename those fields'
refuses 'film.mkv: has no audio track 2' asr/transcribe "$model" --track=2 film.mkv
refuses '--track is -1' asr/transcribe "$model" --track=-1 film.mkv
