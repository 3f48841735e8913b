#!/usr/bin/env bash
# One run on every host of a Cloud TPU slice, from a wheel that `pip wheel --no-deps .` built:
#   launch/tpu.sh NAME ZONE rrpn_jax-*.whl \
#       --config fast --workdir gs://BUCKET/fast --config.data.prepared=gs://BUCKET/set
# The hosts need Python 3.14 as $PYTHON. After a preemption, run it again on a new slice.
# The run survives a lost connection. Ctrl-C saves a checkpoint and stops it.
set -euo pipefail
name=${1:?the name of the slice} zone=${2:?its zone} wheel=${3:?the wheel}
shift 3
launch_directory=rrpn-launches/$(date +%Y%m%d-%H%M%S)-$$

# The next three functions run on the hosts.
install_and_train() {
    local directory=$1 python=$2 wheel=$3
    shift 3
    flock --nonblock 9 || { echo "another run is active on this host" && return 1; }
    "$python" -m venv rrpn-venv || return
    rrpn-venv/bin/pip install --quiet "./${wheel}[tpu,train]" || return
    # pip skips a wheel whose version is already installed, even if its code differs.
    rrpn-venv/bin/pip install --quiet --force-reinstall --no-deps "./$wheel" || return
    [[ ! -e $directory/stop ]] || return 130
    rrpn-venv/bin/rrpn train --distributed "$@" &
    echo $! >"$directory/pid"
    wait $!
} 9>rrpn.lock

# gcloud repeats a command after an SSH failure. Only the first attempt's mkdir succeeds.
start_or_attach() {
    local directory=$1
    mkdir -p "${directory%/*}"
    if mkdir "$directory" 2>/dev/null; then
        # shellcheck disable=SC2016  # The supervisor's shell expands these.
        local script='install_and_train "$@"; echo $? >"$1/status"'
        setsid bash -c "$(declare -f install_and_train); $script" bash "$@" \
            </dev/null >"$directory/log" 2>&1 &
        echo $! >"$directory/supervisor_pid"
    fi
    tail -n +1 -F -s 0.2 --pid="$(<"$directory/supervisor_pid")" "$directory/log"
    return "$(cat "$directory/status" || echo 1)"
}

stop_training() {
    touch "$1/stop"
    [[ -e $1/status || ! -e $1/pid ]] || kill -TERM "$(<"$1/pid")"
}

run_on_all_hosts() {
    gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
        --command="$(declare -f install_and_train start_or_attach stop_training); ${*@Q}"
}

gcloud compute tpus tpu-vm scp "$wheel" "$name": --zone="$zone" --worker=all
trap 'run_on_all_hosts stop_training "$launch_directory"' INT
run_on_all_hosts start_or_attach "$launch_directory" "${PYTHON:-python3}" "${wheel##*/}" "$@"
