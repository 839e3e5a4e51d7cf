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

# At the presets' rates, training on 14 images magnifies float32's rounding until even two thread
# counts disagree. So the losses are compared in float64, to all but the last digit that is logged.
on_all_layouts nas/search_float64 supernet "${small[@]}" --nodes=2 --train_size=280 --epochs=2
same_losses supernet 1e-7

# With shifts, flips, cutout and drop path.
for seed in 0 1; do
  on_all_layouts nas/train_float64 "seed$seed" "${small[@]}" --train_size=280 --epochs=1 --drop_path=0.3 --seed=$seed
  same_losses "seed$seed" 1e-7
done
