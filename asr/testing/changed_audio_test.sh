#!/bin/bash
# A run never goes on with other audio than it began with, but the audio may move.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

speak_clips train
cp -r train valid
cp train/two.wav intact.wav
echo '{"audio_filepath": "two.wav", "text": "two", "offset": 0.1, "duration": 0.4}' >>train/clips.jsonl
common=(--batch_size=4 --devices=cpu --log_every=1 --resume)
flags=("${common[@]}" --train=train/clips.jsonl --valid=valid/clips.jsonl)

# Changes two samples in place, and keeps the length and the time of modification.
alter() {
  touch -r "$1" before
  printf 'loud' | dd of="$1" bs=1 seek=2000 conv=notrunc status=none
  touch -r before "$1"
}

# Leaves a WAV file of no samples.
empty() {
  { printf 'RIFF$\0\0\0' && head -c 40 intact.wav | tail -c 32 && printf '\0\0\0\0'; } >new
  mv new "$1"
}

# is_not_resumed PART
is_not_resumed() {
  if run asr/train "${flags[@]}" --epochs=2 --out=model; then fail "other audio was resumed"; fi
  has stderr "^error: .* has --$1 audio "
}

echo 'Resuming refuses other samples of the same length, and another stretch of the same file'
succeeds asr/train "${flags[@]}" --epochs=1 --out=model
for part in train valid; do
  alter $part/two.wav
  is_not_resumed $part
  cp intact.wav $part/two.wav
done
sed -i.old 's/"offset": 0.1/"offset": 0.2/' train/clips.jsonl
is_not_resumed train
mv train/clips.jsonl{.old,}

echo 'A copy of the corpus resumes'
cp -r train copy
succeeds asr/train "${common[@]}" --train=copy/clips.jsonl --valid=valid/clips.jsonl --epochs=2 --out=model
has stderr '^Resuming after step 2'

echo 'A clip that is changed or emptied during a run is named, but one that is touched is not'
for change in alter empty; do
  for part in train valid; do
    goal=$(($(steps model) + 1))
    "$programs/asr/train" "${flags[@]}" --epochs=200 --out=model >stdout 2>stderr &
    eventually has_steps model $goal
    touch $part/one.wav
    eventually has_steps model $(($(steps model) + 4))
    $change $part/two.wav
    ends $! 1
    has stderr "^error: $part/clips.jsonl, line [28]: $part/two.wav: (changed during the run|ends at 0 s)"
    cp intact.wav $part/two.wav
  done
done
