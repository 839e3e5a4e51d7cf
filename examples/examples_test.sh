#!/bin/bash
# Each example prints what it sets out to show.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

succeeds examples/ragged_outputs
has stdout '^Without a marker: .*dp::padded'
has stdout '^With dp::padded: \[4, 9, 2\]$'

succeeds examples/shared_arguments
has stdout '^Without a marker: .*dp::shared'
has stdout 'the gradients agree$'

succeeds examples/find_a_device_bug
has stdout '^Not registered, on 2xcpu: it runs$'
has stdout '^Not registered, on sim:0,sim:1: .*replica 0'
has stdout 'register_buffer'
has stdout '^Registered, on sim:0,sim:1: it runs$'

succeeds examples/same_bits cpu 2xcpu 5xcpu
cut -d ' ' -f 1 stdout >checksums
succeeds dp/launcher/launch --nproc=3 -- "$programs/examples/same_bits" cpu
grep -oE '[0-9a-f]{40}' stdout >>checksums
[[ $(wc -l <checksums) == 4 && $(sort -u checksums | wc -l) == 1 ]] || fail "the checksums differ"

# The tutorial says that every layout prints the plain loop's numbers.
succeeds examples/plain_loop
mv stdout plain
prints_the_same() {
  succeeds "$@"
  tail -n +2 stdout | diff plain - || fail "other numbers than the plain loop's from: $*"
}
prints_the_same examples/port_a_loop
prints_the_same examples/port_a_loop 3xcpu
prints_the_same examples/several_processes
prints_the_same dp/launcher/launch --nproc=2 -- "$programs/examples/several_processes" 2xcpu

succeeds examples/own_space on_one cpu
awk '$3 > 150000 { bad = 1 } END { exit bad || NR != 2 || $7 + 0 <= 90 }' stdout || fail "the pick is too costly, or did not learn"
succeeds examples/own_space on_three 3xcpu
cmp on_{one,three}/trained/candidates.json || fail "three replicas rank the candidates otherwise"
