"""Stored runs, against changed inputs and failing storage. No test here compiles a step."""

import errno
import fcntl
import json
import shutil
import sys
from pathlib import Path

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from rrpn_jax import InputError, load
from rrpn_jax.data.sources import Sources
from rrpn_jax.model import registry
from rrpn_jax.model.storage.plugin_digest import digest_plugin
from rrpn_jax.training import feed, validation
from rrpn_jax.training.config import load_config
from rrpn_jax.training.distributed import processes
from rrpn_jax.training.run import workdir
from rrpn_jax.training.run.fingerprints import fingerprint_inputs
from rrpn_jax.training.run.metrics_writer import MetricsWriter
from rrpn_jax.training.run.record import continue_record, create_record, has_test_scores
from rrpn_jax.training.trainer import DETERMINISTIC_OPTIONS, Trainer
from rrpn_jax.training.unused_keys import check_keys_are_used
from tests.tiny import CONFIG, PLUGIN, flags

pytestmark = pytest.mark.usefixtures("quick_compilation")

STORED_RUN = Path(__file__).with_name("format_2")
OVERRIDES = {"model.width": "2", "average_decay": "0.9", "steps": "2", "levels": "1"}


@pytest.fixture
def resume_command(tmp_path):
    shutil.copytree(STORED_RUN, tmp_path / "run")
    return ["train", "--config", CONFIG, "--workdir", tmp_path / "run", *flags(OVERRIDES)]


def test_resuming_logs_no_warning(rrpn, resume_command, caplog):
    assert rrpn(*resume_command)[::2] == (0, "resuming from step 2\n")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_plugin_edit_prevents_resuming(rrpn, refused, resume_command, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.LEVELS, "tiny", registry.LEVELS["tiny"])
    record_path, plugin = tmp_path / "run" / "run.json", tmp_path / "plugin.py"
    fingerprints = {"input_fingerprints": fingerprint_inputs(load_config(CONFIG))}
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | fingerprints))
    plugin.write_text(PLUGIN.read_text() + "# A comment.\n")
    assert rrpn(*resume_command, "--plugin", plugin)[0] == 0
    plugin.write_text(PLUGIN.read_text().replace("8 * ", "9 * "))
    refused("plugin code of config.model (tiny) changed", *resume_command, "--plugin", plugin)


def test_the_plugin_digest_covers_transitive_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "plugin_parts").mkdir()
    (tmp_path / "plugin.py").write_text("import jax\nfrom plugin_parts.layers import GAIN")
    (tmp_path / "plugin_parts" / "layers.py").write_text("from .constants import GAIN")
    digests = set()
    for gain in (1, 2):
        (tmp_path / "plugin_parts" / "constants.py").write_text(f"GAIN = {gain}")
        digests.add(digest_plugin(str(tmp_path / "plugin.py"), None))
    assert len(digests) == 2
    for name in [name for name in sys.modules if name.startswith("plugin_parts")]:
        del sys.modules[name]


@pytest.mark.parametrize("key", ["teacher", "init", "validation.data", "pretrained.context"])
def test_a_changed_input_file_prevents_resuming(key, tmp_path):
    path = shutil.copy(STORED_RUN / "weights.safetensors", tmp_path / "input")
    config = load_config(CONFIG, {key: str(path)})
    stored = create_record(config, "")
    assert continue_record(tmp_path, stored, create_record(config, "")) == stored
    shutil.copy(STORED_RUN.with_name("format_1") / "weights.safetensors", path)
    with pytest.raises(InputError, match=f"content of config.{key}"):
        continue_record(tmp_path, stored, create_record(config, ""))


@pytest.mark.parametrize(
    "cause",
    [
        TimeoutError("timed out"),
        MemoryError(),
        PermissionError(errno.EACCES, "Permission denied"),
        ValueError("DEADLINE_EXCEEDED: Error reading"),
        ValueError("FAILED_PRECONDITION: Error reading [OS error 107: ENOTCONN]"),
    ],
)
def test_a_storage_error_is_not_corruption(cause, refused, resume_command, monkeypatch):
    def fail_to_restore(*arguments, **options):
        raise Exception("Encountered error while reading array") from cause

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", fail_to_restore)
    refused(f"no checkpoint was moved, so retry ({type(cause).__name__}", *resume_command)


def test_a_checkpoint_is_corrupt_only_if_all_processes_agree(refused, resume_command, monkeypatch):
    def add_failing_process(values):
        return np.stack([values, values + (len(values) == 1)])

    monkeypatch.setattr(processes, "gather_from_all", add_failing_process)
    refused("process 1 cannot read it", *resume_command)


def test_without_flock_only_a_live_process_holds_the_lock(
    rrpn, refused, resume_command, monkeypatch, tmp_path
):
    def fail_to_lock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    monkeypatch.setattr(workdir, "LEASE_SECONDS", 0.6)
    lease_path = tmp_path / "run" / ".lease"
    with filelock.SoftFileLease(lease_path, lease_duration=0.6, heartbeat_interval=0.02):
        stale_lease = lease_path.read_bytes()
        status, _, err = rrpn(*resume_command)
    assert status == 1
    assert "another run is using this directory" in err
    lease_path.write_bytes(stale_lease)
    assert rrpn(*resume_command)[0] == 0


def test_the_teacher_is_compiled_with_the_deterministic_options(monkeypatch):
    config = load_config(CONFIG, {"deterministic": "true", "teacher": "blend"})
    trainer = Trainer(config)
    monkeypatch.setattr(feed, "_jit_make_batch", feed._jit_make_batch.__wrapped__)
    monkeypatch.setattr(jax, "jit", lambda _, **options: lambda *_: options["compiler_options"])
    [options] = feed.iterate_batches(config, Sources(trainer.data, 0), trainer.mesh, range(1))
    assert options == DETERMINISTIC_OPTIONS


@pytest.mark.parametrize(("split", "expected"), [("", "validation"), ("train", "train")])
def test_a_prepared_set_validates_on_its_validation_split(split, expected, prepared, monkeypatch):
    splits = []
    monkeypatch.setattr(validation, "count_triplets", lambda _, s: splits.append(s.split) or 1)
    config = load_config(CONFIG, {"validation.data": str(prepared), "validation.split": split})
    validation.Validation(config, Sources(Trainer(config).data, 0))
    assert splits == [expected]


def test_test_scores_of_an_older_run_do_not_select_the_best_step(prepared, tmp_path):
    record = create_record(load_config(CONFIG, {"validation.data": str(prepared)}), "")
    assert not has_test_scores(record)
    del record["config"]["validation"]["split"]
    assert has_test_scores(record)
    metrics_writer = MetricsWriter(tmp_path)
    metrics_writer.add(1, {"validation/psnr": 40.0})
    metrics_writer.rename_prefix("validation/", "test/")
    metrics_writer.add(2, {"validation/psnr": 30.0})
    assert metrics_writer.best_step() == 2


@pytest.mark.parametrize(
    ("preset", "override"),
    [
        ("smoke", "data.prepared=set"),
        ("smoke", "data.clips=videos"),
        ("smoke", "teacher=best"),
        ("smoke", "data.pan_share=0.5"),
        ("smoke", "validation.every=10"),
        ("smoke", "stages.joint_epochs=3.0"),
        ("smoke", "pretrained.context=vgg.pth"),
        ("paper", "data.stills=photographs"),
        ("paper", "data.max_speed=8.0"),
        ("paper", "loss.huber_delta=0.1"),
    ],
)
def test_refuses_a_value_without_effect(refused, tmp_path, preset, override):
    command = ["train", "--config", preset, "--workdir", tmp_path, f"--config.{override}"]
    refused(f"config.{override} has no effect", *command)


def test_a_value_without_effect_is_allowed_in_a_stored_run_or_if_another_variant_uses_it():
    unused, used = (
        load_config("smoke", {"data.clips": "videos", "data.real_per_batch": count})
        for count in "02"
    )
    check_keys_are_used([(unused, None), (used, None)], ["data.clips"])
    check_keys_are_used([(unused, {"config": unused.to_dict()})], ["data.clips"])
    with pytest.raises(InputError, match=r"data\.clips=videos has no effect"):
        check_keys_are_used([(unused, None)], [])


def test_a_plugin_and_its_run_from_release_0_5_resume(rrpn, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.LEVELS, "tiny", registry.LEVELS["tiny"])
    shutil.copytree(STORED_RUN.with_name("release_0_5"), tmp_path, dirs_exist_ok=True)
    plugin = (tmp_path / "tiny_level.py.txt").rename(tmp_path / "tiny_level.py")
    overrides = flags({"model.width": "2", "steps": "2", "levels": "1"})
    command = ["train", "--plugin", plugin, "--config", CONFIG, "--workdir", tmp_path / "run"]
    assert rrpn(*command, *overrides)[::2] == (0, "resuming from step 2\n")
    frames = np.full((2, 1, 16, 16, 3), 0.5, np.float32)
    model = load(tmp_path / "run")
    result = model.apply(model.params, *frames, 0.5, 1)
    np.testing.assert_allclose(result.frame, frames[0], atol=1e-5)
