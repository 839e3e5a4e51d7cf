#!/bin/bash
# Each example prints what it sets out to show.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

succeeds examples/port_a_loop
has stdout '^The weights agree$'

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

succeeds examples/several_processes
mv stdout alone
succeeds dp/launcher/launch --nproc=2 -- "$programs/examples/several_processes"
paste alone <(grep ^Loss stdout) | awk 'NF != 4 || ($2 - $4) ^ 2 > 1e-8 { bad = 1 } END { exit bad || NR != 18 }' ||
  fail "two processes have other losses than one"
