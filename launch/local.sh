#!/usr/bin/env bash
# One run as several processes on this machine:
#   launch/local.sh 2 --config smoke --workdir runs/smoke
# Each takes one GPU, or on a CPU $JAX_NUM_CPU_DEVICES virtual devices. They meet at $PORT.
set -euo pipefail
count=${1:?the number of processes, then the arguments of rrpn train}
shift

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((id = 0; id < count; id++)); do
    JAX_LOCAL_DEVICE_IDS=$id rrpn train "$@" \
        --coordinator "127.0.0.1:${PORT:-29500}" --processes "$count" --process-id "$id" &
    pids+=($!)
done

# A signal ends the first wait; the processes then need time to save.
status=0
for pid in "${pids[@]}"; do
    wait "$pid" || status=$?
done
wait
exit "$status"
