#!/bin/bash
# A tiny GPT-2 learns alike on any layout, resumes on another, and loads what it saved.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

mkdir tiny
echo '{"vocab_size": 13, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}' >tiny/config.json
# Nine windows, so that an epoch's last batch leaves a rank empty.
for i in {0..72}; do echo $((i * 5 % 13)); done >tokens
flags=(--length=8 --batch_size=4 --learning_rate=0.02)
fresh=("${flags[@]}" --pretrained=false)
printed() { sed -n 's/^Step .*loss \([^ ]*\) .*/\1/p' stdout; }
on_two_ranks() { succeeds dp/launcher/launch --nproc=2 -- "$programs/examples/gpt2" "$@" --devices=cpu; }

succeeds examples/gpt2 tiny tokens alone "${fresh[@]}" --steps=20 --dropout=false --devices=cpu
printed >expected
awk 'NR == 1 { first = $1 } END { exit !($1 < first / 2) }' expected || fail "it did not learn"
succeeds examples/gpt2 tiny tokens replicas "${fresh[@]}" --steps=20 --dropout=false --devices=3xcpu
losses_agree expected <(printed) 20 1e-3 || fail "replicas give other losses"
on_two_ranks tiny tokens ranks "${fresh[@]}" --steps=20 --dropout=false
losses_agree expected <(printed) 20 1e-3 || fail "ranks give other losses"

# With dropout, and stopped both within an epoch and at its end.
succeeds examples/gpt2 tiny tokens whole "${fresh[@]}" --shards=2 --steps=8 --devices=cpu
succeeds examples/gpt2 tiny tokens parts "${fresh[@]}" --shards=2 --steps=2 --devices=2xcpu
on_two_ranks tiny tokens parts "${fresh[@]}" --shards=2 --steps=6
succeeds examples/gpt2 tiny tokens parts "${fresh[@]}" --shards=2 --steps=8 --devices=cpu
[[ $(printed | wc -l) == 2 ]] || fail "it did not resume after step 6"
cmp {whole,parts}/model.safetensors || fail "the resumed run differs"

succeeds examples/gpt2 whole tokens copy "${flags[@]}" --steps=0
cmp {whole,copy}/model.safetensors || fail "loading and saving changed the weights"

if run examples/gpt2 tiny tokens parts "${fresh[@]}" --batch_size=3; then fail "it resumed another run"; fi
has stderr "has --batch_size 4, but this run has 3"

# Nothing that is finished gets replaced.
succeeds examples/gpt2 whole tokens tuned "${flags[@]}" --steps=2 --logits=logits.safetensors
before=$(cksum {whole,copy,tuned}/* logits.safetensors)
refuses "has a model, but no run to resume" examples/gpt2 whole tokens copy "${flags[@]}" --steps=2
refuses "it has MODEL .*checksum" examples/gpt2 alone tokens tuned "${flags[@]}" --steps=4
refuses "has reached step 2" examples/gpt2 whole tokens tuned "${flags[@]}" --steps=1
for file in whole whole/model.safetensors logits.safetensors new/model.safetensors; do
  refuses "logits must name a new file" examples/gpt2 whole tokens new "${flags[@]}" --logits=$file
done
refuses "not finite in step" examples/gpt2 whole tokens new "${flags[@]}" --learning_rate=1e30
[[ $(cksum {whole,copy,tuned}/* logits.safetensors) == "$before" && ! -e new ]] || fail "a refused run wrote"

refuses "has neither model.safetensors" examples/gpt2 tiny tokens none "${flags[@]}"
echo 1 2 13 >large
refuses "large: word 3 is no token id" examples/gpt2 tiny large none "${fresh[@]}"
