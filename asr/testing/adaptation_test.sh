#!/bin/bash
# Fine-tunes small Parakeets as they are published, and listens to standard input.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

models=$programs/asr/testdata
for text in 'the cat' 'a hat' 'eat' 'the tea' 'cheat the cat' 'each' 'that cat'; do
  "$TEST_SRCDIR/tutti_flite/flite" -voice kal16 -t "$text" -o "$text.wav"
  echo "{\"audio_filepath\": \"$text.wav\", \"text\": \"$text\"}"
done >clips.jsonl
data=(--train=clips.jsonl --valid=clips.jsonl --batch_size=4 --log_every=1 --learning_rate=0.01)
tdt=("${data[@]}" --init="$models/parakeet_tdt" --train_layers=1)

echo 'A Parakeet that learns nothing is saved as it was'
for model in parakeet parakeet_rnnt parakeet_tdt; do
  succeeds asr/train "${data[@]}" --init="$models/$model" --epochs=1 --learning_rate=0 --out=$model
  has stderr "^Starting from .*/$model$"
  cmp "$models/$model/config.json" $model/config.json
  succeeds asr/transcribe --model="$models/$model" --format=json ./*.wav
  mv stdout expected
  succeeds asr/transcribe --model=$model --format=json ./*.wav
  cmp stdout expected
done

echo 'The losses do not depend on the replicas or the processes'
on_all_layouts asr/train tdt "${tdt[@]}" --epochs=10
succeeds asr/train "${tdt[@]}" --epochs=10 --devices=sim:0,sim:1 --out=tdt-sim
same_losses tdt

echo 'It learns its clips, and opens in int8'
succeeds asr/train "${tdt[@]}" --epochs=300 --out=learnt
wer_at_most learnt 0
succeeds asr/evaluate --model=learnt --data=clips.jsonl --precision=int8
has stdout '^WER: 0.00%'

echo 'A stopped run ends with the same weights, and only from the same start'
"$programs/asr/train" "${tdt[@]}" --epochs=300 --out=stopped >stdout 2>stderr &
eventually has_steps stopped 3
kill -TERM $!
ends $! 143
run asr/train "${tdt[@]}" --epochs=300 --resume --out=stopped --init=learnt --train_layers=0 && fail "resumed another run"
succeeds asr/train "${tdt[@]}" --epochs=300 --resume --out=stopped
has stderr '^Resuming after step [1-9]'
cmp learnt/model.safetensors stopped/model.safetensors
refuses 'train_layers is 3, but .* has 2 blocks' asr/train "${tdt[@]}" --train_layers=3 --out=new
refuses 'train_layers needs --init' asr/train "${data[@]}" --train_layers=1 --out=new

echo 'Standard input gives the words of the file, and the first before it ends'
"$TEST_SRCDIR/tutti_flite/flite" -voice kal16 -t "$(printf 'the cat. %.0s' {1..150})" -o long.wav
words() { cut -f 2 "$1" | xargs; }
succeeds asr/transcribe --model=learnt long.wav
mv stdout expected
succeeds asr/transcribe --model=learnt - <long.wav
[[ $(words stdout) == "$(words expected)" ]] || fail "a redirected file gave other words"
rm stdout
{
  head -c -1000 long.wav
  eventually test -s stdout
  tail -c 1000 long.wav
} | succeeds asr/transcribe --model=learnt -
[[ $(words stdout) == "$(words expected)" ]] || fail "a pipe gave other words"
echo 'no audio' | refuses 'standard input' asr/transcribe --model=learnt -
