#!/usr/bin/env bash
# One run, with a task for each GPU. It saves and requeues itself at the time limit and on SIGTERM:
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00 \
#       launch/slurm_train.sh --config fast --workdir runs/fast --config.data.prepared=SET
#SBATCH --job-name=rrpn-train
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail
job_id=$SLURM_JOB_ID

received_signal=false
# shellcheck disable=SC2329  # The trap invokes it.
stop_tasks() {
    received_signal=true
    scancel --signal=TERM "$job_id" || true  # Reaches the tasks, and not this script.
}
trap stop_tasks USR1 TERM

# In the background, since bash runs a trap only between commands.
# From Slurm 22.05, srun does not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-8}" rrpn train --distributed "$@" &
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
