#!/usr/bin/env bash
# A rank joins only its own job under every launcher. All but Tutti's are stand-ins that set what
# the real one sets; tests/cluster/mpi runs two of the real ones.
launch=$PWD/dp/launcher/launch
member=$PWD/tests/cluster/member
# shellcheck source=tests/cluster/two_jobs.sh
source tests/cluster/two_jobs.sh

# two_ranks RANK_VARIABLE VARIABLE=VALUE... COMMAND...
two_ranks() {
  env "$1=0" "${@:2}" &
  env "$1=1" "${@:2}"
  wait $!
}

# A job that has a name may give each rank arguments of its own.
# shellcheck disable=SC2016  # The rank expands it.
named() { two_ranks "${@:1:$#-1}" sh -c 'exec "$0" "$$"' "${@: -1}"; }

tutti() { "$launch" --nproc=2 --port="$MASTER_PORT" -- "$@"; }
torchrun() { named RANK WORLD_SIZE=2 TORCHELASTIC_RUN_ID="$JOB" "$@"; }
torchrun_by_default() { two_ranks RANK WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none "$@" --out="$JOB"; }
open_mpi() { named OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE="prterun-$JOB@1" "$@"; }
srun_steps() { named SLURM_PROCID SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=1 SLURM_STEP_ID=$((16#$JOB)) "$@"; }
srun_jobs() { named SLURM_PROCID SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=$((16#$JOB)) SLURM_STEP_ID=0 "$@"; }
by_hand_with_ids() { named RANK WORLD_SIZE=2 TUTTI_JOB_ID="$JOB" "$@"; }
by_hand_with_arguments() { two_ranks RANK WORLD_SIZE=2 "$@" --token=secret --out="$JOB"; }
by_hand_in_folders() { mkdir "$GATES/$JOB" && cd "$GATES/$JOB" && two_ranks RANK WORLD_SIZE=2 "$@"; }

# Each rank has a helper of its own, as on two machines.
mpich() {
  # shellcheck disable=SC2016  # The helper expands it.
  two_ranks PMI_RANK PMI_SIZE=2 MPI_LOCALNRANKS=1 bash -c 'exec -a /opt/hydra_pmi_proxy bash "$@"' - \
    -c '"${@:2}"; exit' --control-port "node0:$((16#$JOB))" "$@"
}

stay_apart 'TUTTI_JOB_ID=launch-' tutti
stay_apart "torchrun's run b, .* torchrun's run a" torchrun
stay_apart 'member with arguments' torchrun_by_default
stay_apart "prterun-b@1, .*prterun-a@1" open_mpi
stay_apart "MPICH's at node0:11, .* node0:10" mpich
stay_apart 'step 1.11, .* step 1.10' srun_steps
stay_apart 'step 11.0, .* step 10.0' srun_jobs
stay_apart 'TUTTI_JOB_ID=b, .* TUTTI_JOB_ID=a' by_hand_with_ids
stay_apart 'the same in another folder' by_hand_in_folders
stay_apart 'member with arguments' by_hand_with_arguments
if grep secret "$GATES"/*.log; then fail "another job can read the arguments"; fi
