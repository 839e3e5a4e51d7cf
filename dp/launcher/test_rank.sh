#!/bin/bash
# A rank for launch_test.sh. The argument at its rank's position says what it does.
set -eu
roles=("$@")

ready() { echo $$ >"tmp.$RANK" && mv "tmp.$RANK" "pid.$RANK"; }
await_others() {
  for ((other = 0; other < WORLD_SIZE; other++)); do
    until [[ -e pid.$other ]]; do sleep 0.02; done
  done
}
idle() { while true; do sleep 0.05; done; }

case ${roles[RANK]} in
  describe) env >"env.$RANK" ;;
  fail) ready && await_others && exit 3 ;;
  crash) ready && await_others && kill -KILL $$ ;;
  report) ready && await_others && sleep 0.2 && echo "rank $RANK saw it" ;;
  obey)
    trap 'echo "rank $RANK got INT"; exit 0' INT
    trap 'echo "rank $RANK got TERM"; exit 0' TERM
    ready && idle
    ;;
  save)
    trap 'touch "saving.$RANK"; until [[ -e go ]]; do sleep 0.02; done; touch "saved.$RANK"; exit 0' INT TERM HUP
    exec 2>/dev/null && ready && idle
    ;;
  cannot_print) [[ -e /proc/$$/fd/1 ]] && ! echo result ;;
  freeze)
    trap 'echo "rank $RANK got TERM"; exit 0' TERM
    ready && kill -STOP $$ && idle
    ;;
  resist) trap '' INT TERM && ready && idle ;;
  parent)
    sleep 300 &
    echo $! >pid.child
    ready && wait
    ;;
esac
