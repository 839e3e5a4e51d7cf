#!/bin/bash
# What the programs choose when flags are left out, for new runs and for resumed ones.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

succeeds nas/search --out=found
has stderr '^No cap was given, so the budget is [.0-9]+M multiply-adds'
has stdout '^It takes .* of a budget of [.0-9]+M'
has found/genotype.json "\"layers\": \"$(head -n 1 stdout)\""
[[ $(grep -Ec '^#   [012]{8} ' stdout) == 4 ]] || fail "there are not four runners-up"
[[ ! -e found/model.safetensors ]] || fail "the default search trained"
mv stdout first.txt
cp found/candidates.json first.json
rm found/{candidates,genotype}.json
succeeds nas/search --resume --out=found
cmp first.txt stdout || fail "the resumed search prints something else"
succeeds dp/launcher/launch --nproc=2 -- "$programs/nas/search" --devices=cpu --out=ranks
for folder in found ranks; do cmp first.json $folder/candidates.json || fail "$folder has other candidates"; done
if run nas/search --max_flops=2e7 --resume --out=found; then fail "another cap resumed it"; fi
has stderr 'has --max_flops'
cmp first.json found/candidates.json || fail "another cap overwrote the result"

succeeds nas/search --preset=small --out=preset
has stdout ' --preset=small$'

# A flag for training asks for halving, and the checkpoint remembers that.
few=(--train_size=40 --candidates=4 --max_flops=1e7)
succeeds nas/search "${few[@]}" --epochs=2 --out=halved
has stderr '^The best of 2 finalists'
succeeds nas/search "${few[@]}" --resume --out=halved
has stderr '^Resuming after step [0-9]+, with 2 of 2'
refuses '--method=screen has no use for --epochs' nas/search --method=screen --epochs=1 --out=never

# The single-path methods take any space.
succeeds nas/search "${few[@]}" --method=evolution --population=2 --epochs=1 --out=bred
has stdout '^[012]{8}$'
[[ $(grep -c '"accuracy"' bred/candidates.json) == 4 ]] || fail "four candidates were not judged"
refuses 'give --method=random or evolution' nas/search "${few[@]}" --resume --out=bred

# This checkpoint holds logits beside its supernet. It goes on, and then resumes once more.
cp -RL --no-preserve=mode "$programs/nas/testdata/single_path" .
for epochs in 3 4; do
  succeeds nas/search --cells=3 --channels=2 --train_size=64 --batch_size=16 --nodes=1 --ops=skip_connect,dil_conv_3x3 \
    --method=random --candidates=4 --epochs=$epochs --resume --out=single_path
  has stderr "^Resuming after step $((2 * epochs - 2)),"
done

# A run that began with AdamW keeps that recipe under the default preset.
train=(nas/train --genotype=00000000 --train_size=32 --devices=cpu)
succeeds "${train[@]}" --preset=adamw --epochs=1 --out=model
succeeds "${train[@]}" --preset=small --resume --out=model
has stderr '^Epoch 4/4: '
[[ ! -e never ]] || fail "a refused run left a folder"
