"""Training in real processes, which are signalled and killed. RRPN_KILLS sets how often."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.tiny import CONFIG, PLUGIN, flags

LAUNCHER = Path(__file__).parents[2] / "launch" / "local.sh"
# A plugin, so that the real command runs. It keeps the rows of each batch that its process holds.
RECORDER = """
import os, numpy
from rrpn_jax.training import loop

def recording(config, sources, mesh, steps, batches=loop.iterate_batches):
    for step, batch in zip(steps, batches(config, sources, mesh, steps)):
        for shard in batch.examples.first.addressable_shards:
            for row, frame in enumerate(numpy.array(shard.data), shard.index[0].start or 0):
                numpy.save(f"{os.environ['BATCHES']}/{step}-{row}", frame)
        yield batch

loop.iterate_batches = recording
"""
LAYOUTS = {"one": (1, 1, 1), "eight": (1, 8, 1), "two_of_four": (2, 4, 2)}


class Run:
    def __init__(self, arguments, environment):
        self.process = subprocess.Popen(
            list(map(str, arguments)), env=environment, text=True, start_new_session=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        self.output = ""

    def wait_for(self, text):
        while text not in (line := self.process.stdout.readline()):
            self.output += line
            assert line, self.output
        self.output += line

    def finish(self, timeout=240):
        self.output += self.process.communicate(timeout=timeout)[0]
        return self.process.returncode


@pytest.fixture(scope="module")
def start(environment, tmp_path_factory):
    """Starts `rrpn train`, or several through the launch script, and ends them all at last."""
    directory, runs = tmp_path_factory.mktemp("bin"), []
    (directory / "rrpn").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m rrpn_jax "$@"\n')
    (directory / "rrpn").chmod(0o755)

    def run(workdir, *arguments, processes=1, devices=1, **variables):
        program = [LAUNCHER, processes] if processes > 1 else [directory / "rrpn", "train"]
        own = {"JAX_NUM_CPU_DEVICES": str(devices), "PORT": str(free_port()), **variables}
        own["PATH"] = f"{directory}{os.pathsep}{os.environ['PATH']}"
        common = ["--plugin", PLUGIN, "--config", CONFIG, "--workdir", workdir]
        runs.append(Run([*program, *common, *arguments], environment | own))
        return runs[-1]

    yield run
    for one in runs:
        if one.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(one.process.pid, signal.SIGKILL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def rows_in(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def mixed(clips):
    return flags({
        "data.clips": clips, "data.real_per_batch": 5, "data.scenes_per_batch": 3, "levels": 1,
        "data.pool_steps": 7, "average_decay": 0.9, "log_every": 1,
    })  # fmt: skip


def suspend_during_save(process, checkpoint_directory, rng):
    """Leaves `process` stopped while a checkpoint is incomplete."""
    while True:
        assert process.poll() is None
        if any(checkpoint_directory.glob("*tmp*/*")):
            time.sleep(rng.uniform(0, 0.01))
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            if any(checkpoint_directory.glob("*tmp*")):
                return
            process.send_signal(signal.SIGCONT)


def test_kills_and_signals_give_identical_weights(start, mixed, tmp_path):
    kills, rng = int(os.environ.get("RRPN_KILLS", "2")), random.Random(0)
    arguments = [*mixed, *flags({"steps": 40 * (kills + 2), "checkpoint_every": 10})]
    reference, interrupted = tmp_path / "reference", tmp_path / "interrupted"
    assert start(reference, *arguments).finish() == 0

    for number in (signal.SIGTERM, signal.SIGINT):
        run = start(interrupted, *arguments)
        run.wait_for("loss")
        run.process.send_signal(number)
        assert run.finish(timeout=60) == 130, run.output
        [saved] = re.findall(r"saving step (\d+) and stopping", run.output)
        assert (interrupted / "checkpoints" / saved).is_dir()
        assert "Traceback" not in run.output

    inside_saves = 0
    for kill in range(kills):
        run = start(interrupted, *arguments)
        run.wait_for("resuming from step")
        run.wait_for("loss")
        if kill % 2:
            time.sleep(rng.uniform(0, 0.5))
        else:
            suspend_during_save(run.process, interrupted / "checkpoints", rng)
        run.process.kill()
        assert run.finish() == -signal.SIGKILL
        inside_saves += any((interrupted / "checkpoints").glob("*tmp*"))
    assert inside_saves >= (kills + 1) // 2

    last = start(interrupted, *arguments)
    assert last.finish() == 0
    assert "resuming from step" in last.output
    weights = [
        (directory / "weights.safetensors").read_bytes() for directory in (reference, interrupted)
    ]
    assert weights[0] == weights[1]
    losses = [
        [(row["step"], row["loss"]) for row in rows_in(directory)]
        for directory in (reference, interrupted)
    ]
    assert losses[0] == losses[1]


def test_every_layout_sees_the_same_batches_and_resumes_on_the_others(
    start, mixed, clips, tmp_path
):
    # A bias before batch normalisation has zero gradient, and Adam amplifies its rounding error.
    unbiased_level = PLUGIN.read_text().replace("size=5)", "size=5, use_bias=False)")
    (tmp_path / "recorder.py").write_text(unbiased_level + RECORDER)
    overrides = {"steps": 9, "checkpoint_every": 3, "validation.data": clips}
    arguments = [*mixed, *flags(overrides), "--plugin", tmp_path / "recorder.py"]

    def train(workdir, layout):
        processes, devices, shards = LAYOUTS[layout]
        (tmp_path / layout).mkdir(exist_ok=True)
        run = start(
            workdir, *arguments, f"--config.mesh.shards={shards}",
            processes=processes, devices=devices, BATCHES=str(tmp_path / layout),
        )  # fmt: skip
        assert run.finish() == 0, run.output
        return run.output

    def assert_like_one_device(workdir):
        for row, expected in zip(rows_in(workdir), rows_in(tmp_path / "one.run"), strict=True):
            assert row["loss"] == pytest.approx(expected["loss"], rel=1e-4)
        assert row["validation/samples"] == 15
        assert row["validation/psnr"] == pytest.approx(expected["validation/psnr"], abs=0.02)

    for layout in LAYOUTS:
        train(tmp_path / f"{layout}.run", layout)
        assert_like_one_device(tmp_path / f"{layout}.run")
        for step, row in np.ndindex(9, 8):
            pair = (np.load(tmp_path / name / f"{step}-{row}.npy") for name in (layout, "one"))
            np.testing.assert_array_equal(*pair)

    # Each layout resumes the next one's checkpoint; with RRPN_KILLS set, the other one's too.
    names = list(LAYOUTS)
    for offset in (1, 2) if "RRPN_KILLS" in os.environ else (1,):
        for saver, resumer in zip(names, np.roll(names, offset), strict=True):
            copy = shutil.copytree(tmp_path / f"{saver}.run", tmp_path / f"{saver}.{resumer}")
            shutil.rmtree(copy / "checkpoints" / "9")
            assert "resuming from step 6" in train(copy, resumer)
            assert_like_one_device(copy)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_when_one_of_two_processes_dies_the_other_exits(start, mixed, tmp_path, number):
    meeting = ["--coordinator", f"127.0.0.1:{free_port()}", "--processes=2"]
    arguments = [*mixed, *meeting, "--config.steps=999999", "--config.mesh.shards=2"]
    runs = [start(tmp_path, *arguments, f"--process-id={n}", devices=4) for n in (0, 1)]
    runs[0].wait_for("loss")
    runs[1].process.send_signal(number)
    statuses = [run.finish(timeout=90) for run in runs]
    assert all(statuses)
    if number == signal.SIGTERM:
        [saved] = re.findall(r"saving step (\d+) and stopping", runs[0].output)
        assert statuses == [130, 130]
        assert (tmp_path / "checkpoints" / saved).is_dir()
