#!/bin/bash
# One experiment on several nodes. It survives pre-emption and the time limit by requeueing itself.
#
#     sbatch slurm.sbatch SPEC OUTPUT_FOLDER [more options of `mrflearn run`]
#
#SBATCH --job-name=mrflearn
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, every rank gets SIGUSR1, saves a checkpoint and exits.
#SBATCH --signal=USR1@120
set -u

spec=${1:?give a spec}
output=${2:?give an output folder}
shift 2

# Some versions of srun do not inherit --cpus-per-task. With no checkpoint, --resume starts afresh.
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    "${MRFLEARN:-mrflearn}" run "$spec" -o "$output" --resume "$@"
status=$?

if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
