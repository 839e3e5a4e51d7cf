#!/bin/bash
# Runs the trainer and the transcriber as a user would, on a few clips.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

speak_clips 'my data'
# The last batch of each epoch has one clip, which leaves replicas and ranks idle.
data=(--train='my data/clips.jsonl' --valid='my data/clips.jsonl' --batch_size=6 --tokens=words)
drawn=("${data[@]}" --epochs=10 --dropout=0.1 --speed_perturbation=0.1 --log_every=1)

echo 'With dropout and augmentation, the losses do not depend on the replicas or the processes'
on_all_layouts asr/train transducer "${drawn[@]}" --head=transducer
same_losses transducer
succeeds asr/train "${drawn[@]}" --devices=sim:0,sim:1 --out=ctc-sim
on_all_layouts asr/train ctc "${drawn[@]}"
same_losses ctc
mv ctc-1 one
has stdout 'in 12 words'
has one/train.log 'Devices: cpu'
has one/metrics.jsonl '^\{"epoch":10,"seconds":[^,]+,"skipped_steps":0,"train_loss":[^,]+,"valid_cer":[^,]+,"valid_wer":[^,]+\}$'
has one/curves.svg 'Validation WER'
has one/config.json '"format_version": 1'
[[ $(grep -c 'in 12 words' stdout) == 1 ]] || fail "clips were not scored and reported once"
[[ $(wc -l <ctc-ranks/metrics.jsonl) == 10 ]] || fail "rank 0 was not alone in writing"

echo 'A seed fixes the model, bit for bit'
for out in first second; do
  succeeds asr/train "${data[@]}" --epochs=2 --devices=2xcpu --seed=5 --out=$out
done
cmp first/model.safetensors second/model.safetensors

echo 'bf16 trains, characters too, and a text too long for its clip is reported'
cp 'my data/clips.jsonl' 'my data/long.jsonl'
echo "{\"audio_filepath\": \"one.wav\", \"text\": \"$(seq -s ' ' 99)\"}" >>'my data/long.jsonl'
succeeds asr/train --train='my data/long.jsonl' --epochs=1 --precision=bf16 --out=bf16
has stderr 'warning: .*left out 1 of 8 clips.* line 8$'

echo 'The transcriber keeps the order and the paths as typed, on any devices'
BUILD_WORKING_DIRECTORY="$PWD/my data" succeeds asr/transcribe --model=../one two.wav one.wav
[[ $(cut -f 1 stdout | xargs) == 'two.wav one.wav' ]] || fail "wrong paths"
mv stdout expected
BUILD_WORKING_DIRECTORY="$PWD/my data" succeeds asr/transcribe --model=../one two.wav one.wav \
  --devices=sim:0,sim:1
cmp stdout expected

echo 'Fine-tuning keeps the head if it can, and pieces are stored with the model'
succeeds asr/train --train='my data/clips.jsonl' --init=one --tokens=words --epochs=1 --learning_rate=0 --out=kept
has stderr '^Starting from one$'
succeeds asr/train --train='my data/clips.jsonl' --init="$programs/asr/testdata/parakeet" --epochs=1 \
  --head=transducer --accumulate=2 --batch_seconds=2 --out=pieces
has stderr 'cannot spell these texts'
has stderr '^Starting from .*, with a new head'
succeeds asr/train --train='my data/clips.jsonl' --init=pieces --tokens=pieces/tokenizer.model \
  --epochs=1 --out=again
has stderr '^Starting from pieces$'
succeeds asr/transcribe --model=again --beam=2 'my data/one.wav'

echo 'A model that knows its clips gives their words in every format, and the errors of a wrong table'
succeeds asr/train "${data[@]}" --epochs=60 --noaugment --out=learnt
succeeds asr/transcribe --model=learnt --format=json 'my data/one two.wav'
has stdout '"text":"one two","words":\[\{"word":"one","start":[0-9.]+,"end":[0-9.]+,"confidence":(0\.9[0-9]*|1\.0)\}'
succeeds asr/transcribe --model=learnt --format=srt --out=subtitles 'my data/one two.wav' 'my data/two.wav'
has 'subtitles/one two.srt' '^00:00:0.,... --> 00:00:0.,...$'
has subtitles/two.srt '^two$'
succeeds asr/transcribe --model=learnt --format=vtt 'my data/two.wav'
[[ $(head -n 1 stdout) == WEBVTT ]] || fail "no header"
has stdout '^00:00:0.\.... --> 00:00:0.\....$'
printf '\xef\xbb\xbfTWO\r\n\r\n' >hot.txt
succeeds asr/transcribe --model=learnt --hotwords=hot.txt 'my data/one two.wav'
has stdout $'\tone TWO$'
printf 'two\n--\n' >hot.txt
refuses 'hot.txt:2: ' asr/transcribe --model=learnt --hotwords=hot.txt 'my data/one two.wav'
printf 'File;Text\r\none.wav;One!\r\ntwo three.wav;two four\r\n' >'my data/table.csv'
succeeds asr/evaluate --model=learnt --data='my data/table.csv' --errors --beam=4
has stdout '^WER: 33.33%'
has stdout '^CER: '
has stdout 'two three.wav .*line 3'
has stdout '^  heard: two three$'
succeeds asr/evaluate --model=learnt --data='my data/table.csv' --exact
has stdout '^WER: 66.67%'

echo 'int8 gives the same words, and a TDT Parakeet transcribes and starts a new head'
succeeds asr/evaluate --model=learnt --data='my data/table.csv' --precision=int8 --channel=0
has stdout '^WER: 33.33%'
refuses 'one.wav: .*channel' asr/transcribe --model=learnt --channel=1 'my data/one.wav'
tdt=$programs/asr/testdata/parakeet_tdt
succeeds asr/transcribe --model="$tdt" --precision=bf16 --beam=2 'my data/one.wav'
succeeds asr/train --train='my data/clips.jsonl' --init="$tdt" --epochs=1 --out=from-tdt
has stderr '^Starting from .*, with a new head'
succeeds asr/transcribe --model=from-tdt --precision=int8 'my data/one.wav'

echo 'Tabs, line breaks and escapes in a name stay in its field'
odd=$'a\tb\nc\e[2J\\n.wav'
shown='a\\tb\\nc\\x1b\[2J\\\\n'
cp 'my data/two.wav' "$odd"
succeeds asr/transcribe --model=learnt "$odd"
has stdout "^$shown.wav"$'\ttwo$'
[[ $(printf %b "$(cut -f 1 stdout)") == "$odd" ]] || fail "the name cannot be recovered"
succeeds asr/transcribe --model=learnt --format=srt --out=subtitles "$odd"
has stdout "^$shown.wav"$'\t'"subtitles/$shown.srt$"
has "subtitles/${odd%wav}srt" '^two$'
printf '%s\n' '{"audio_filepath": "a\tb\nc\u001b[2J\\n.wav", "text": "one"}' >odd.jsonl
succeeds asr/evaluate --model=learnt --data=odd.jsonl --errors
has stdout "^$shown.wav \\(odd.jsonl, line 1\\)$"
refuses 'absent\\n\\x1b.wav: No such file' asr/transcribe --model=learnt $'absent\n\e.wav'

echo 'Bad input gives one message and status 1, and nothing is written'
echo '{"audio_filepath": "bad.jsonl", "text": "one"}' >bad.jsonl
printf '\n{"audio_filepath"\n' >broken.jsonl
before=$(cksum one/*)
refuses 'absent.jsonl: No such file' asr/train --train=absent.jsonl --out=new
refuses 'bad.jsonl, line 1: bad.jsonl: ' asr/train --train=bad.jsonl --out=new
refuses 'broken.jsonl, line 2: not JSON' asr/train --train=broken.jsonl --out=new
refuses 'abacus' asr/train --devices=abacus --out=new
refuses '--epochs is 0' asr/train --epochs=0 --out=new
refuses 'one is not empty' asr/train "${data[@]}" --out=one
[[ ! -e new && $(cksum one/*) == "$before" ]] || fail "a refused run wrote something"
refuses 'absent/config.json' asr/transcribe --model=absent 'my data/one.wav'
refuses 'bad.jsonl: ' asr/transcribe --model=one bad.jsonl
refuses 'bad.jsonl, line 1: ' asr/evaluate --model=one --data=bad.jsonl
refuses 'need --out' asr/transcribe --model=one --format=srt a.wav b.wav
if run asr/train "${drawn[@]}" --out=one --resume --seed=1; then fail "another seed was resumed"; fi
has stderr '^error: .*has --seed 0, but this run has 1'
if run asr/transcribe --model=one bad.jsonl 'my data/one.wav'; then fail "a bad file gave status 0"; fi
has stderr '^error: bad.jsonl: '
has stdout '^my data/one.wav'
truncate -s 99999 first/model.safetensors
refuses 'truncated' asr/transcribe --model=first 'my data/one.wav'

echo 'A start-up error on one rank reaches the other'
mkdir rank0 rank1
cp -r 'my data' rank0
# Each rank hides its status, or else the launcher would stop the other before it could answer.
# shellcheck disable=SC2016
succeeds dp/launcher/launch --nproc=2 -- bash -c 'cd "rank$RANK"; "$@" 2>log; echo "status $?" >>log' - \
  "$programs/asr/train" "${data[@]}" --out=new
has rank0/log '^error: rank 1: cannot read my data/clips.jsonl'
has rank0/log '^status 1$'
has rank1/log '^status 1$'
