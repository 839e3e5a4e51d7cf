#!/bin/bash
# With default flags, the genotype that the search finds reaches 93% on Fashion-MNIST.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
succeeds nas/search --data="$data" --out=found
cat stdout found/train.log
succeeds nas/train --data="$data" --genotype=found/genotype.json --out=model
cat stdout model/train.log
awk '{ exit !($3 + 0 >= 93) }' stdout || fail "the accuracy is below 93%"
if [[ -n ${TEST_UNDECLARED_OUTPUTS_DIR:-} ]]; then cp found/{*.svg,genotype.json} "$TEST_UNDECLARED_OUTPUTS_DIR"; fi
