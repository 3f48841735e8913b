#!/usr/bin/env bash
# A sweep as an array job, numbered from 0. The last job to finish writes the report:
#   sbatch --array=0-8 --gpus=1 launch/slurm_sweep.sh SET -o sweeps/depth \
#       --config paper --config.data.prepared=SET --vary levels 1 2 3 --seeds 0,1,2
# Each job saves and requeues itself at the time limit and on SIGTERM.
# sbatch copies only this file, so it repeats the signal handling of slurm_train.sh.
#SBATCH --job-name=rrpn-sweep
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail
# One element's SLURM_JOB_ID is also the ID of the whole array.
job_id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}_$SLURM_ARRAY_TASK_ID

received_signal=false
# shellcheck disable=SC2329  # The trap invokes it.
stop_tasks() {
    received_signal=true
    scancel --signal=TERM "$job_id" || true  # Reaches the tasks, and not this script.
}
trap stop_tasks USR1 TERM

# In the background, since bash runs a trap only between commands.
# From Slurm 22.05, srun does not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-8}" rrpn sweep "$@" \
    --job "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" &
srun_pid=$!
# A signal interrupts wait, and the tasks then need time to save.
while kill -0 "$srun_pid" 2>/dev/null; do wait "$srun_pid" || true; done
status=0
wait "$srun_pid" || status=$?

# Status 130 or 143 means that the tasks received SIGTERM directly, as they do on preemption.
if ((status == 130 || status == 143)) || { ((status != 0)) && $received_signal; }; then
    # scancel also sends SIGTERM, and a cancelled job must not restart.
    state=$(squeue --noheader --jobs="$job_id" --format=%T) || true
    [[ $state == CANCELLED* || $state == COMPLETING ]] || scontrol requeue "$job_id"
fi
exit "$status"
