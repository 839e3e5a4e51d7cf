#!/bin/bash
# How every trainer must treat signals and closed streams. Source programs.sh first.
: "${programs:?}"

is_stopped() { grep -Eq '^State:\s+T' "/proc/$1/status"; }

# saved FOLDER: it has a checkpoint of the last step in its log.
saved() {
  has "$1/train.log" "Stopped after step $(steps "$1")\\. "
  [[ -e $1/$(printf 'checkpoint-%08d.safetensors' "$(steps "$1")") ]] || fail "$1 was not saved"
}

# In the following, the arguments are a trainer and its flags, with --log_every=1.

# As `train 2>&1 | tee log` at Ctrl-C, which may also come twice.
saves_without_a_reader() {
  mkfifo pipe
  cat pipe >stderr &
  local reader=$!
  "$@" --epochs=9999 --out=piped >pipe 2>&1 &
  eventually has_steps piped 1
  kill $reader
  ends $reader 143
  kill -INT $! $!
  ends $! 130
  saved piped
  rm -r pipe piped
}

saves_on_a_hang_up_unless_under_nohup() {
  env --default-signal=HUP "$@" --epochs=9999 --out=hung_up >stdout 2>stderr &
  eventually has_steps hung_up 1
  kill -HUP $!
  ends $! 129
  saved hung_up

  nohup "$@" --epochs=9999 --out=immune >stdout 2>stderr &
  eventually has_steps immune 1
  kill -HUP $!
  eventually has_steps immune $(($(steps immune) + 3))
  kill -TERM $!
  ends $! 143
}

ends_on_a_second_signal_while_a_peer_is_stuck() {
  # shellcheck disable=SC2016
  "$programs/dp/launcher/launch" --nproc=2 -- bash -c 'echo $$ >"pid.$RANK"; exec "$@"' - \
    "$@" --epochs=9999 --timeout=60 --out=stuck >stdout 2>stderr &
  eventually has_steps stuck 1
  kill -STOP "$(<pid.1)"
  eventually is_stopped "$(<pid.1)"
  kill -TERM "$(<pid.0)"
  sleep 0.7
  kill -INT "$(<pid.0)"
  eventually grep -q '^launch: rank 0 exited' stderr
  has stderr '^launch: rank 0 exited with status 130$'
  kill -KILL "$(<pid.1)"
  ends $! 1
}

# keeps_closed_streams_out_of_its_files RESULT TRAINER...: RESULT is a pattern for what it prints.
keeps_closed_streams_out_of_its_files() {
  "${@:2}" --epochs=1 --out=closed <&- >&- 2>&- &
  ends $! 1
  has closed/train.log 'error: cannot write to standard output$'
  if grep -Er "$1" closed; then fail "results landed in a file"; fi
  if grep -Ev '^[-0-9]+ [0-9:]+ ' closed/train.log; then fail "the console landed in the log"; fi
}

# stops_well RESULT TRAINER...
stops_well() {
  touch stdout stderr
  trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
  saves_without_a_reader "${@:2}"
  saves_without_a_reader "$programs/dp/launcher/launch" --nproc=2 -- "${@:2}"
  saves_on_a_hang_up_unless_under_nohup "${@:2}"
  ends_on_a_second_signal_while_a_peer_is_stuck "${@:2}"
  keeps_closed_streams_out_of_its_files "$@"
}
