#!/bin/bash
# Real LibriSpeech and Kaldi folders load with no flag.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

data=${TUTTI_DATA:?name the folder that holds librispeech/ and kaldi/}
succeeds asr/train --train="$data/kaldi" --valid="$data/librispeech" --epochs=1 --out=model
has stderr '^Training clips: 2 '
has model/config.json '"广"'
words=$(cut -d ' ' -f 2- "$data"/librispeech/*/*/*/*.trans.txt | wc -w)
has stdout " in $words words"
