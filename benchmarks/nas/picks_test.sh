#!/bin/bash
# Against the tables of trained networks: every network has the table's size, and default searches
# pick better ones than simple rules do.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

# ahead_of RULE: by how much the picks in stdout beat it, on average over the caps.
ahead_of() {
  awk -v rule="$1" '$0 ~ rule { sum -= $NF } /Mean of the picks/ { sum += $NF; ++caps } END { print sum / caps }' stdout
}

mkdir pictures
tar -xzf "${TUTTI_DATA:?}/cifar10_jpeg.tar.gz" -C pictures
for seed in 0 1 2; do
  for cap in 35 40 50 55; do
    succeeds nas/search --data=pictures --max_flops=${cap}e6 --seed=$seed --out=macro-$cap-$seed
  done
  for cap in 40 60 80; do
    succeeds benchmarks/nas/search_widths --data=pictures --max_flops=${cap}e6 --seed=$seed --out=widths-$cap-$seed
  done
done

succeeds benchmarks/nas/score --table="$TUTTI_DATA/nas_bench_macro/nas-bench-macro_cifar10.json" macro-*
cat stdout
has stdout "equal the table's for 6561 networks"
awk "BEGIN { exit !($(ahead_of 'The deepest') >= 0.19) }" || fail "the picks have lost their lead over the deepest networks"

succeeds benchmarks/nas/score --table="$TUTTI_DATA/channel_bench_macro/Results_MobileNet.json" widths-*
cat stdout
has stdout "equal the table's for 16384 networks"
awk "BEGIN { exit !($(ahead_of 'Best of ten') >= 0) }" || fail "the widths are worse than the best of ten at random"
