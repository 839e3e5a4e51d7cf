#!/bin/bash
# The bundle's scripts, around stand-ins for its programs, for Python and for compute-sanitizer.
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

bundle="$PWD/a bundle"
mkdir -p "$bundle/runfiles/tutti/x" bin torch/lib
cp "$programs/tools/bundle/run.sh" "$bundle/run"
cp "$programs/tools/bundle/report.sh" "$bundle/report"
touch torch/lib/libtorch_cpu.so
echo first >"$bundle/build"
printf '%s\n' gtest:x/plain kernels:x/fused benchmark:x/timer multi_gpu:x/two worker:x/worker >"$bundle/programs"
export LIBTORCH_ROOT=$PWD/torch PATH=$PWD/bin:$PATH CALLS=$PWD/calls

# stand_in FILE [CODE]: a program that notes its call, and then runs the code.
stand_in() {
  # shellcheck disable=SC2016 # The stand-in expands these.
  printf '#!/bin/bash\necho "${0##*/} ${GTEST_FILTER:-} ${TUTTI_CUDA_KERNELS:-} $*" >>"$CALLS"\n%s\n' "${2:-}" >"$1"
  chmod +x "$1"
}
packed() { stand_in "$bundle/runfiles/tutti/x/$1" "${2:-}"; }

# report STATUS ARGUMENT...
report() {
  : >calls
  "$bundle/report" "${@:2}" >stdout 2>stderr &
  ends $! "$1"
}

for program in plain fused timer two worker; do packed $program; done
stand_in bin/nvidia-smi 'echo Some GPU'
stand_in bin/compute-sanitizer
# shellcheck disable=SC2016
stand_in bin/python3 '[[ $1 == -c ]] || { eval "${3#--worker=}" && echo "1.23x against eager"; }'

report 0 whole
[[ $(cut -d' ' -f1 calls | grep -v 'nvidia-smi\|python3' | uniq -c | xargs) == \
  "2 plain 2 fused 3 compute-sanitizer 4 worker" ]] || fail "the wrong calls: $(<calls)"
has calls '^fused \*Cuda\* 0'
has calls '^fused \*Cuda\* 1'
has calls '^compute-sanitizer \*Cuda\* 1 --tool racecheck --error-exitcode 1 x/fused'
has calls '^python3 .*--device=cuda.* supernet_step$'
has whole/report.md '^Some GPU'
has whole/report.md '^\| memcheck x/fused \| passed'
has whole/report.md '^    1.23x against eager'

# A failure is reported, and the rest still runs.
packed plain 'echo "the reason"; false'
stand_in bin/compute-sanitizer 'echo "Error: Device not supported"; false'
report 1 failing
has failing/report.md '^\| test x/plain \| FAILED'
has failing/report.md '^    the reason'
has failing/report.md '^\| memcheck x/fused \| not run: compute-sanitizer does not support'
has failing/report.md '^\| compare supernet_step \| passed'

# A part that the time limit cuts short gets a whole call, and only then counts as failed.
packed plain
packed fused 'sleep 1000'
report 2 --seconds=2 --rehearse parts
has parts/report.md '^\| test x/fused \| not run yet'
report 2 --seconds=1 --rehearse parts
has parts/report.md '^\| test x/fused \| FAILED: stopped'
report 1 --rehearse parts
if grep -Eq '^(plain|fused|compute-sanitizer) ' calls; then fail "a finished part ran again"; fi
has calls '^python3 .*--device=sim'
has parts/report.md 'rehearsal without a GPU'
has parts/report.md '^\| test x/plain \| passed'

report 1 parts
has stderr 'another bundle or mode'
echo second >"$bundle/build"
report 1 whole
has stderr 'another bundle or mode'
report 1 --seconds=soon
has stderr '^usage:'
