#!/bin/bash
# Trains on FSDD as two ranks under torchrun. PYTHON is an interpreter that can import torch.
# shellcheck source=asr/testing/common.sh
source asr/testing/common.sh

corpus=${TUTTI_DATA:?name the folder that holds fsdd/}/fsdd
"$programs/asr/train" --version
"${PYTHON:?name a Python with PyTorch}" -m torch.distributed.run --nproc-per-node=2 \
  --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 --no-python \
  "$programs/asr/train" --train="$corpus/train.jsonl" --valid="$corpus/test.jsonl" --devices=cpu \
  --out=model >stdout 2>stderr || fail "status $? from torchrun"
has model/train.log 'on rank 0 of 2'
wer_at_most model 3
