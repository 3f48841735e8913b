"""The launch scripts, against mock commands in a temporary directory."""

import os
import subprocess
from pathlib import Path

import pytest

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"


@pytest.fixture
def run_script(tmp_path):
    def run(script, *arguments, mocks):
        """Returns the exit status, and the calls of the mocks."""
        for name, body in mocks.items():
            path = tmp_path / "rrpn-venv" / "bin" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'#!/bin/bash\necho {name} "$@" >>calls\n{body}\n')
            path.chmod(0o755)
        environment = {
            "PATH": f"{path.parent}{os.pathsep}{os.defpath}", "SLURM_JOB_ID": "7",
            "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1", "SLURM_ARRAY_TASK_COUNT": "2",
            "SLURM_CPUS_PER_TASK": "5",
        }  # fmt: skip
        command = [LAUNCH_DIRECTORY / script, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, timeout=60)
        return result.returncode, (tmp_path / "calls").read_text().splitlines()

    return run


def test_tpu_reinstalls_the_wheel_and_an_ssh_retry_starts_no_second_run(run_script):
    gcloud = """[[ $4 == ssh ]] || exit 0
    command=${!#}
    bash -c "${command#--command=}" & connection=$!
    until [[ -e started ]]; do sleep 0.01; done
    kill -HUP $connection
    touch disconnected
    bash -c "${command#--command=}"
    """
    rrpn = "touch started; until [[ -e disconnected ]]; do sleep 0.01; done; exit 3"
    mocks = {"gcloud": gcloud, "python3": "", "pip": "", "rrpn": rrpn}
    status, calls = run_script("tpu.sh", "name", "zone", "dist/a.whl", "--x=a 'b'", mocks=mocks)
    assert status == 3
    assert "pip install --quiet --force-reinstall --no-deps ./a.whl" in calls
    assert [call for call in calls if call.startswith("rrpn ")] == [
        "rrpn train --distributed --x=a 'b'"
    ]


@pytest.mark.parametrize(("script", "job_id"), [("slurm_train.sh", "7"), ("slurm_sweep.sh", "7_1")])
@pytest.mark.parametrize(
    ("signal", "task_status", "job_state", "expected_requeue"),
    [
        ("USR1", 130, "RUNNING", True),
        ("TERM", 130, "RUNNING", True),
        (None, 130, "RUNNING", True),
        ("TERM", 130, "COMPLETING", False),
        ("TERM", 0, "RUNNING", False),
        (None, 1, "RUNNING", False),
    ],
)
def test_slurm_requeues_only_an_interrupted_job(
    run_script, script, job_id, signal, task_status, job_state, expected_requeue
):
    interrupt = f"kill -{signal} $PPID; until [[ -e stopping ]]; do sleep 0.01; done"
    mocks = {
        "srun": f"{interrupt if signal else ''}\necho saved >>calls; exit {task_status}",
        "scancel": "touch stopping", "squeue": f"echo {job_state}", "scontrol": "",
    }  # fmt: skip
    status, calls = run_script(script, mocks=mocks)
    assert status == task_status
    assert calls[0].startswith("srun --cpus-per-task=5 rrpn")
    assert (f"scontrol requeue {job_id}" in calls[calls.index("saved") :]) == expected_requeue
