#!/bin/bash
# With --shards, a search's logits and genotype and a trained network do not depend on where they
# were computed. Argument: search or train.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh
# shellcheck source=tests/support/shards.sh
source "$programs/tests/support/shards.sh"

# An epoch has batches of 14, 14 and 2 images: uneven shards, and ranks without rows.
small=(--cells=3 --channels=8 --batch_size=14 --epochs=5)

if [[ $1 == train ]]; then
  # With shifts, flips, cutout and drop path.
  flags=("${small[@]}" --train_size=30 --drop_path=0.3)
  survives_a_move network 4 nas/train "${flags[@]}"
  keeps_its_shards network-moved nas/train "${flags[@]}"
  # With Muon.
  survives_a_move macro 4 nas/train --genotype=10000000 --preset=small --batch_size=14 --epochs=1 --train_size=30
  exit
fi

same_genotype() { cmp "$1"-{unbroken,moved}/genotype.json || fail "$1 found another genotype"; }

# model.safetensors holds the logits.
search=(nas/search "${small[@]}" --nodes=2 --train_size=60 --flops_penalty=0.1)
for method in darts darts2 pcdarts gumbel; do
  flags=(--method="$method" --warmup_epochs=0)
  # Weights so large that LibTorch would divide the arithmetic on them among its threads.
  [[ $method != darts2 ]] || flags+=(--channels=64 '--ops=skip_connect,dil_conv_3x3')
  survives_a_move "$method" 4 "${search[@]}" "${flags[@]}"
  same_genotype "$method"
done
keeps_its_shards darts-moved "${search[@]}" --warmup_epochs=0

for method in random evolution; do
  flags=(--method="$method" --candidates=7 --population=3)
  survives_a_move "$method" 4 "${search[@]}" "${flags[@]}"
  same_genotype "$method"
  # A finished run only chooses again, this time with the candidates divided among ranks.
  rm "$method-moved/genotype.json"
  succeeds dp/launcher/launch --nproc=3 -- "$programs/nas/search" "${search[@]:1}" "${flags[@]}" \
    --devices=cpu --resume --out="$method-moved"
  same_genotype "$method"
done
