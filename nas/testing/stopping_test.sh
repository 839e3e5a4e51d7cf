#!/bin/bash
# The search and the trainer under signals, and with streams that are closed.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh
# shellcheck source=tests/support/stopping.sh
source "$programs/tests/support/stopping.sh"

small=(--cells=3 --channels=2 --train_size=64 --batch_size=16 --devices=cpu --log_every=1)
mkdir search train
cd search
stops_well 'To train it' "$programs/nas/search" "${small[@]}" --nodes=2
cd ../train
stops_well '^Test accuracy: ' "$programs/nas/train" "${small[@]}" --genotype=darts_v2
