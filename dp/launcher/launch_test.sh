#!/bin/bash
# Runs the launcher on test_rank.sh. Each case has a folder of its own.
set -eu
launch=$PWD/dp/launcher/launch
rank=$PWD/dp/launcher/test_rank.sh

fail() {
  echo "FAILED: $*" >&2
  cat log >&2
  exit 1
}

# exits STATUS COMMAND...
exits() {
  local status=0
  "${@:2}" >>log 2>&1 || status=$?
  [[ $status == "$1" ]] || fail "status $status instead of $1: ${*:2}"
}

says() { grep -qF -- "$1" log || fail "no \"$1\" in the output"; }
has() { grep -qxF -- "$2" "env.$1" || fail "rank $1 lacks $2"; }
lacks() { ! grep -q "^$2=" "env.$1" || fail "rank $1 has $2"; }

eventually() {
  for _ in {1..500}; do
    "$@" && return
    sleep 0.02
  done
  fail "never true: $*"
}

in_state() { grep -qsE "^State:\s+[$2]" "/proc/$(<"$1")/status"; }
gone() { ! in_state "$1" RSDT; }
all_gone() { for file in pid.*; do eventually gone "$file"; done; }

# Starts two ranks in the background and sets $launcher.
start() {
  "$launch" --nproc=2 -- "$rank" "$@" >>log 2>&1 &
  launcher=$!
  eventually test -e pid.0 -a -e pid.1
}

test_ranks_get_their_variables() {
  exits 0 env -u OMP_NUM_THREADS RANK=7 TORCHELASTIC_USE_AGENT_STORE=True \
    taskset -c "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" \
    "$launch" --nproc=3 -- "$rank" describe describe describe
  local port
  port=$(grep -x 'MASTER_PORT=[1-9][0-9]*' env.0)
  for r in 0 1 2; do
    for entry in RANK=$r LOCAL_RANK=$r WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 \
      OMP_NUM_THREADS=1 "$port"; do
      has $r "$entry"
    done
    lacks $r TORCHELASTIC_USE_AGENT_STORE
  done
  exits 0 env OMP_NUM_THREADS=5 "$launch" --nproc=1 --port="${port#*=}" -- "$rank" describe
  has 0 OMP_NUM_THREADS=5
  has 0 "$port"
}

test_no_shell_sees_the_command() {
  exits 0 "$launch" --nproc=1 -- printf '<%s>' 'a b' '; touch x' '*' --nproc=0 --help ''
  says '<a b><; touch x><*><--nproc=0><--help><>'
  echo 'touch x' >text && chmod +x text
  exits 1 "$launch" --nproc=1 -- ./text
  says "cannot run ./text: Exec format error"
}

test_bazel_run_starts_in_the_users_folder() {
  local here=$PWD
  ln -s "$rank" program
  exits 0 env -C / BUILD_WORKING_DIRECTORY="$here" RUNFILES_DIR=/x RUNFILES_MANIFEST_FILE=/y \
    "$launch" --nproc=1 -- ./program describe
  lacks 0 RUNFILES_DIR
  lacks 0 RUNFILES_MANIFEST_FILE
}

test_a_failure_stops_every_rank() {
  exits 1 "$launch" --nproc=6 -- "$rank" obey fail report freeze resist parent
  says "rank 1 exited with status 3"
  says "rank 2 saw it"
  says "rank 0 got TERM"
  says "rank 3 got TERM"
  says "killing rank 4"
  all_gone
}

test_a_killed_rank_is_named() {
  exits 1 "$launch" --nproc=2 -- "$rank" report crash
  says "rank 1 was killed by signal 9"
}

test_signals_are_forwarded() {
  for signal in INT TERM; do
    rm -f pid.*
    start obey obey
    kill -$signal "$launcher"
    exits $((128 + $(kill -l $signal))) wait "$launcher"
    says "rank 0 got $signal"
    says "rank 1 got $signal"
  done
}

test_a_second_signal_kills() {
  start obey resist
  kill -TERM "$launcher"
  eventually grep -q "rank 0 got TERM" log
  sleep 0.6
  kill -TERM "$launcher"
  eventually gone pid.1
  exits 143 wait "$launcher"
}

# ranks_save STATUS
ranks_save() {
  touch go
  exits "$1" wait "$launcher"
  [[ -e saved.0 && -e saved.1 ]] || fail "a rank was cut short"
}

test_a_signal_that_comes_twice_lets_the_ranks_save() {
  start save save
  kill -INT "$launcher"
  sleep 0.05
  kill -INT "$launcher"
  sleep 0.1
  ranks_save 130
}

test_a_hang_up_is_never_a_second_signal() {
  start save save
  kill -HUP "$launcher"
  eventually test -e saving.0
  sleep 0.6
  kill -HUP "$launcher"
  sleep 0.1
  ranks_save 129
}

test_the_ranks_save_when_nobody_reads_the_output() {
  mkfifo pipe
  "$launch" --nproc=2 -- "$rank" save save >pipe 2>&1 &
  launcher=$!
  : <pipe
  eventually test -e pid.0 -a -e pid.1
  kill -INT "$launcher"
  ranks_save 130
}

test_no_file_of_a_rank_can_take_the_place_of_a_closed_stream() {
  "$launch" --nproc=1 -- "$rank" cannot_print >&- 2>log || fail "standard output was free or writable"
}

test_suspending_the_launcher_suspends_the_ranks() {
  start obey obey
  echo "$launcher" >pid.launcher
  kill -TSTP "$launcher"
  for file in pid.*; do eventually in_state "$file" T; done
  kill -CONT "$launcher"
  for file in pid.*; do eventually in_state "$file" RS; done
  kill -TERM "$launcher"
  exits 143 wait "$launcher"
}

test_ranks_die_with_the_launcher() {
  start obey resist
  kill -KILL "$launcher"
  exits 137 wait "$launcher"
  all_gone
}

# refuses MESSAGE ARGUMENTS...
refuses() {
  : >log
  exits 1 "$launch" "${@:2}"
  says "$1"
  [[ $(wc -l <log) == 1 ]] || fail "more than one line"
}

test_mistakes_get_one_message() {
  touch data
  refuses "name the program" --nproc=2
  refuses "cannot run ./missing: No such file" --nproc=2 -- ./missing
  refuses "cannot run ./data: Permission denied" --nproc=2 -- ./data
  refuses "not found in PATH; did you mean ./data?" --nproc=2 -- data
  refuses "under bazel-bin/" --nproc=2 -- //asr:train
  refuses "--nproc must be from 1 to 256, but is 0" --nproc=0 -- true
  refuses "--nproc must be from 1 to 256, but is 257" --nproc=257 -- true
  refuses "'two' specified for flag 'nproc'" --nproc=two -- true
  refuses "--port must be from 0 to 65535" --nproc=1 --port=70000 -- true
}

test_help_lists_the_flags() {
  exits 0 "$launch" --help
  says "--nproc  How many"
  says "--port   The loopback"
}

for name in $(compgen -A function test_); do
  echo "$name"
  mkdir "$TEST_TMPDIR/$name"
  cd "$TEST_TMPDIR/$name"
  "$name"
done
