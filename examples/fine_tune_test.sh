#!/bin/bash
# A tiny exported language model learns alike on any layout, and resumes on another.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

samples=$programs/tests/python_models/testdata
given=("$samples/gpt2.pt2" "$samples/texts.safetensors")
# Of nine rows, so that an epoch's last batch leaves a rank empty.
flags=(--batch_size=4 --learning_rate=0.02)
printed() { sed -n 's/^Step .*loss \([^ ]*\) .*/\1/p' stdout; }
tune() { succeeds examples/fine_tune "${given[@]}" "$1" "${flags[@]}" "${@:2}"; }
on_two_ranks() {
  succeeds dp/launcher/launch --nproc=2 -- "$programs/examples/fine_tune" "${given[@]}" "$@" "${flags[@]}" --devices=cpu
}

tune alone --steps=100 --devices=cpu
printed | sed -n 1,20p >expected
printed | awk 'NR == 1 { first = $1 } END { exit !($1 < first / 2) }' || fail "it did not learn"
tune replicas --steps=20 --devices=3xcpu
losses_agree expected <(printed) 20 1e-3 || fail "replicas give other losses"
on_two_ranks ranks --steps=20
losses_agree expected <(printed) 20 1e-3 || fail "ranks give other losses"

tune whole --shards=2 --steps=8 --devices=cpu
tune parts --shards=2 --steps=2 --devices=2xcpu
on_two_ranks parts --shards=2 --steps=6
tune parts --shards=2 --steps=8 --devices=cpu
[[ $(printed | wc -l) == 2 ]] || fail "it did not resume after step 6"
cmp {whole,parts}/model.safetensors || fail "the resumed run differs"

mkdir finished
cp whole/model.safetensors finished
refuses "has a model, but no run to resume" examples/fine_tune "${given[@]}" finished
refuses "has reached step 8" examples/fine_tune "${given[@]}" whole "${flags[@]}" --steps=1
refuses "it has MODEL checksum" examples/fine_tune "$samples/t5.pt2" "${given[1]}" whole "${flags[@]}"
refuses 'has no "labels"' examples/fine_tune "${given[0]}" "$samples/gpt2.safetensors" new
