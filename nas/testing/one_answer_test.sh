#!/bin/bash
# Searching and training come out the same on 1, 2 and 3 replicas and on 2 processes.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

small=(--cells=3 --channels=8 --batch_size=14 --log_every=1)
for method in darts darts2 pcdarts gumbel evolution; do
  flags=(--method="$method" --nodes=2 --train_size=86 --epochs=2 --flops_penalty=0.1)
  [[ $method != evolution ]] || flags+=(--candidates=7 --population=3)
  on_all_layouts nas/search "$method" "${small[@]}" "${flags[@]}"
  for other in "$method"-*; do
    cmp "$method-1/genotype.json" "$other/genotype.json" || fail "$other found another genotype"
  done
done

on_all_layouts nas/search supernet "${small[@]}" --nodes=2 --train_size=280 --epochs=2 --learning_rate=0.005
same_losses supernet

# With shifts, flips, cutout and drop path. The preset's rate is for far larger batches. On 14 images
# it magnifies rounding, so that even one replica on 1 and on 2 threads disagrees.
for seed in 0 1; do
  on_all_layouts nas/train "seed$seed" "${small[@]}" --train_size=280 --epochs=1 --drop_path=0.3 \
    --learning_rate=0.0005 --seed=$seed
  same_losses "seed$seed"
done
