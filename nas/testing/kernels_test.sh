#!/bin/bash
# On simulated devices, which run the CUDA kernels, both programs give the CPU's first 20 losses.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# on_both PROGRAM ARGUMENT...
on_both() {
  local flags=("${@:2}" --cells=3 --channels=4 --batch_size=14 --train_size=280 --log_every=1)
  succeeds "nas/$1" "${flags[@]}" --devices=cpu --out="$1-1"
  succeeds "nas/$1" "${flags[@]}" --devices=sim:0,sim:1 --out="$1-sim"
  same_losses "$1"
}

on_both train --epochs=1 --drop_path=0.3
# The kernels take no float64. In float32, the preset's rate of 0.05 magnifies rounding until even
# runs on the CPU differ by more than the tolerance. This is the rate of //nas:train.
on_both search --nodes=2 --epochs=2 --learning_rate=0.005
