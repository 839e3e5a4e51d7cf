#!/usr/bin/env bash
# A rank of two_jobs.sh, which decides when it runs its command. It hides a failure from the
# launcher, which would end the other rank before that has said what it found.
name=$GATES/$JOB${RANK:-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}}
touch "$name.ready"
until [[ -e $name.go ]]; do
  [[ -d $GATES ]] || exit 1
  sleep 0.02
done
"$@" >"$name.log" 2>&1
echo $? >"$name.status"
