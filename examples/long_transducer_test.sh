#!/bin/bash
# Founding case F3 at its full size, within 3 GB.
set -euo pipefail
# Decoding is thousands of tiny operators, whose spinning threads crawl beside a compiler.
output=$(OMP_NUM_THREADS=1 examples/long_transducer)
echo "$output"
[[ $(grep -c 'logits \[3, 3085, 10, 10\] .* 3 hypotheses' <<<"$output") == 4 ]]
(($(sed -n 's/^Peak memory: \([0-9]*\) MiB/\1/p' <<<"$output") < 2861))
