#!/bin/bash
# Against NAS-Bench-Macro. With "sizes", every network has the table's parameters and multiply-adds.
# With "picks", default searches beat the best of ten networks that are trained at random.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

table=--table=${TUTTI_DATA:?}/nas_bench_macro/nas-bench-macro_cifar10.json
succeeds benchmarks/nas/score "$table"
has stdout "equal the table's for 6561 networks"
[[ $1 == picks ]] || exit 0

mkdir pictures
tar -xzf "$TUTTI_DATA/cifar10_jpeg.tar.gz" -C pictures
for cap in 4e7 5e7; do
  for seed in 0 1 2; do
    succeeds nas/search --data=pictures --space=macro --max_flops=$cap --seed=$seed --out=$cap-$seed
  done
done
succeeds benchmarks/nas/score "$table" [45]e7-*
cat stdout
awk '/Best of ten/ { bar = $NF } /Mean of the picks/ { beaten += $NF >= bar } END { exit beaten != 2 }' stdout ||
  fail "the picks are no better than the best of ten at random"
