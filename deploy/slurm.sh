#!/usr/bin/env bash
#SBATCH --job-name=apex
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@660
#
# One run on a Slurm allocation. With `apex` on the path of every node:
#   sbatch deploy/slurm.sh train acrobot actors.count=32 --out runs/a
#   sbatch deploy/slurm.sh resume runs/a
# Eleven minutes before the time limit, SIGTERM makes the run save a checkpoint, for which it has 600 s.
# To stop the run yourself: scancel --batch --signal=TERM JOB
set -euo pipefail

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN

apex cluster up
trap 'apex cluster down' EXIT
head=$(apex cluster status | sed -n 's/^cluster at \([^,]*\).*/\1/p')

if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --cpu-bind=none --no-kill \
    --kill-on-bad-exit=0 --wait=0 apex cluster up --block --join "$head" &
fi

# A run sizes itself by the nodes that it finds.
until (($(apex cluster status | grep -cw alive) >= SLURM_JOB_NUM_NODES)); do
  ((SECONDS < 300)) || { echo "not every node joined within five minutes" >&2 && exit 1; }
  sleep 3
done

apex "$@" --address "$head" &
run=$!
trap 'kill -TERM "$run"; wait "$run"' TERM
wait "$run"
