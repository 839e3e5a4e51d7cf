#!/bin/bash
# On simulated devices, which run the CUDA kernels, //nas:train gives the CPU's first 20 losses.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

flags=(--cells=3 --channels=4 --batch_size=14 --train_size=280 --log_every=1 --epochs=1 --drop_path=0.3)
succeeds nas/train "${flags[@]}" --devices=cpu --out=train-1
succeeds nas/train "${flags[@]}" --devices=sim:0,sim:1 --out=train-sim
same_losses train
