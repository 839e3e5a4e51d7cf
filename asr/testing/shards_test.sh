#!/bin/bash
# With --shards, the model does not depend on where it was trained. Dropout and SpecAugment are on.
# Argument: a corpus's folder in TUTTI_DATA, or none for synthetic clips.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh
# shellcheck source=tests/support/shards.sh
source "$programs/tests/support/shards.sh"

augmented=(--dropout=0.1 --speed_perturbation=0.1)
if (($# > 0)); then
  corpus=${TUTTI_DATA:?name the folder that holds $1/}/$1
  survives_a_move "$1" 20 asr/train --train="$corpus/train.jsonl" --valid="$corpus/test.jsonl" \
    "${augmented[@]}" --epochs=1
  exit
fi

# Of seven clips, one batch has uneven shards, and the other leaves a rank without rows.
speak_clips data
flags=(--train=data/clips.jsonl --valid=data/clips.jsonl --batch_size=5 "${augmented[@]}")
survives_a_move ctc 4 asr/train "${flags[@]}" --epochs=10
keeps_its_shards ctc-moved asr/train "${flags[@]}" --epochs=10
survives_a_move transducer 3 asr/train "${flags[@]}" --epochs=15 --head=transducer --accumulate=2
