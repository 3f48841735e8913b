import errno
import json
import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rrpn_jax
from rrpn_jax.data.sources import Sources
from rrpn_jax.errors import InputError
from rrpn_jax.model.pyramid import init_variables
from rrpn_jax.model.storage.migrations import migrate_record
from rrpn_jax.training import loop
from rrpn_jax.training.config import load_config
from rrpn_jax.training.feed import iterate_batches
from rrpn_jax.training.run.record import continue_record, read_record
from rrpn_jax.training.trainer import Trainer
from rrpn_jax.training.validation import Validation
from tests.tiny import CONFIG, flags

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def overrides(prepared):
    return {
        "steps": "40", "checkpoint_every": "10", "log_every": "5", "levels": "1",
        "data.prepared": str(prepared), "data.real_per_batch": "4", "data.scenes_per_batch": "0",
        "validation.every": "20", "average_decay": "0.9", "profile_step": "3",
    }  # fmt: skip


@pytest.fixture(scope="module")
def finished(overrides, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    return workdir, loop.train(load_config(CONFIG, overrides), workdir)


@pytest.fixture
def command(overrides, tmp_path):
    return ["train", "--workdir", tmp_path, "--config", CONFIG, *flags(overrides)]


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)


def rows_in(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def assert_same_weights(source, model):
    # A GPU's atomic additions come in any order.
    tolerance = 0 if jax.default_backend() == "cpu" else 0.05
    for pair in zip(*map(jax.tree.leaves, (rrpn_jax.load(source), model)), strict=True):
        np.testing.assert_allclose(*pair, rtol=0, atol=tolerance)


def test_a_resumed_run_has_the_same_weights_and_repeats_no_logged_step(
    finished, copy, rrpn, command
):
    for step in ("30", "40"):
        shutil.rmtree(copy / "checkpoints" / step)
    status, _, err = rrpn(*command)
    assert status == 0
    assert "resuming from step 20" in err
    assert_same_weights(copy, finished[1])
    rows, events = (
        rows_in(copy),
        EventAccumulator(str(copy / "tensorboard"), purge_orphaned_data=False),
    )
    assert [row["step"] for row in rows] == list(range(5, 41, 5))
    logged = [(event.step, event.value) for event in events.Reload().Scalars("loss")]
    assert logged == [(row["step"], pytest.approx(row["loss"])) for row in rows]
    [images] = events.Tags()["images"]
    assert [(image.step, image.width) for image in events.Images(images)][-2:] == [
        (30, 160),
        (40, 160),
    ]
    record = json.loads((copy / "run.json").read_text())
    assert [start["step"] for start in record["starts"]] == [0, 20]
    assert record["starts"][1]["libraries"]["jax"] == jax.__version__


def test_validation_equals_evaluate_and_a_trace_is_written(finished, prepared, rrpn):
    workdir, _ = finished
    scores = json.loads(
        rrpn("evaluate", prepared, "--split=validation", "--model", workdir, "--json")[1]
    )
    assert {name: rows_in(workdir)[-1][f"validation/{name}"] for name in scores} == pytest.approx(
        scores
    )
    assert list(workdir.glob("profile/**/*.xplane.pb"))


def test_the_best_checkpoint_is_retained(rrpn, command, monkeypatch, tmp_path):
    models = []

    def score(self, model):
        models.append(model)
        return {"validation/psnr": 30.0 + (len(models) == 2)}

    monkeypatch.setattr(Validation, "score", score)
    assert rrpn(*command, "--config.validation.every=5")[0] == 0
    assert sorted(int(path.name) for path in (tmp_path / "checkpoints").iterdir()) == [
        10,
        30,
        35,
        40,
    ]
    assert_same_weights(tmp_path / "best.safetensors", models[1])


@pytest.mark.parametrize("damage", ["missing", "cut", "changed"])
def test_a_corrupt_newest_checkpoint_loses_no_earlier_one(finished, copy, rrpn, command, damage):
    files = [path for path in (copy / "checkpoints" / "40").rglob("*") if path.is_file()]
    largest = max(
        (path for path in files if path.parent.name == "d"), key=lambda p: p.stat().st_size
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.unlink()
    if damage != "missing":
        largest.write_bytes(content[:99] if damage == "cut" else content)
    status, _, err = rrpn(*command)
    assert status == 0
    assert "resuming from step 30" in err
    assert len(list(copy.glob("damaged-40-*"))) == 1
    assert_same_weights(copy, finished[1])


def test_a_failed_save_loses_no_earlier_checkpoint(finished, copy, rrpn, command, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.rmtree(copy / "checkpoints" / "40")
    before = sorted(path.name for path in (copy / "checkpoints").iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(ocp.StandardCheckpointHandler, "finalize", full)
        status, out, err = rrpn(*command)
    assert (status, out) == (1, "")
    assert "No space left" in err.splitlines()[-1]
    assert sorted(path.name for path in (copy / "checkpoints").glob("[0-9][0-9]")) == before
    assert "resuming from step 30" in rrpn(*command)[2]
    assert_same_weights(copy, finished[1])


@pytest.mark.parametrize(("nan_steps", "status"), [((3, 10), 0), (range(8, 99), 1)])
def test_a_few_non_finite_steps_are_skipped_and_many_stop_the_run(
    nan_steps, status, rrpn, command, monkeypatch, tmp_path
):
    def inject_nans(*arguments):
        for step, batch in enumerate(iterate_batches(*arguments), 1):
            middle = batch.examples.middle * (np.nan if step in nan_steps else 1)
            yield batch._replace(examples=batch.examples._replace(middle=middle))

    monkeypatch.setattr(loop, "iterate_batches", inject_nans)
    result, _, err = rrpn(*command)
    assert result == status
    assert "skipped step 10: its loss is not finite" in err
    assert ("stopped at step 17: its loss is not finite" in err) == bool(status)
    assert np.isfinite([value for row in rows_in(tmp_path) for value in row.values()]).all()
    assert np.any(rrpn_jax.load(tmp_path).params["Conv_1"]["kernel"])


def test_the_smoke_preset_lowers_the_error_on_unseen_scenes(tmp_path):
    config = load_config("smoke", {"steps": "40", "levels": "1", "data.pool_steps": "15"})
    model, trainer = loop.train(config, tmp_path), Trainer(config)
    unseen = iterate_batches(config, Sources(trainer.data, 0), trainer.mesh, range(100, 108))
    examples = [batch.examples for batch in jax.device_get(list(unseen))]

    def error(params):
        frames = [model.apply(params, e.first, e.last, e.t, 1).frame - e.middle for e in examples]
        return np.log10(np.mean(np.square(frames), axis=(2, 3, 4)) + 1e-5).mean()

    fresh = init_variables(model.level, jax.random.key(0))["params"]
    assert error(model.params) < error(fresh) - 0.01


def test_export_writes_the_newest_weights_and_a_run_starts_from_them(
    finished, overrides, rrpn, refused, tmp_path
):
    (workdir, model), file = finished, tmp_path / "a.safetensors"
    for options, tolerance in ((["--half"], 1e-3), (["--overwrite"], 0)):
        assert rrpn("export", workdir, "-o", file, *options)[0] == 0
        for pair in zip(*map(jax.tree.leaves, (rrpn_jax.load(file), model)), strict=True):
            np.testing.assert_allclose(*pair, rtol=0, atol=tolerance)
    start = Trainer(load_config(CONFIG, overrides | {"init": str(file)})).first_state()
    jax.tree.map(
        np.testing.assert_array_equal, (start.params, start.buffers), (model.params, model.buffers)
    )
    refused("already exists", "export", workdir, "-o", file)
    refused("extension", "export", workdir, "-o", tmp_path / "a.pt")
    refused("not a training directory", "export", tmp_path, "-o", tmp_path / "b.safetensors")


@pytest.mark.parametrize(
    ("name", "config", "overrides"),
    [
        ("format_1", "smoke", {"model.widths": "(2,)"}),
        ("format_2", CONFIG, {"model.width": "2", "average_decay": "0.9"}),
    ],
)
def test_a_stored_directory_loads_and_resumes(name, config, overrides, tmp_path):
    shutil.copytree(Path(__file__).with_name(name), tmp_path, dirs_exist_ok=True)
    weights = rrpn_jax.load(tmp_path)
    (tmp_path / "weights.safetensors").unlink()
    restored = loop.train(load_config(config, overrides | {"steps": "2", "levels": "1"}), tmp_path)
    assert not (tmp_path / "weights.safetensors").exists()
    assert restored.level == weights.level
    jax.tree.map(np.testing.assert_array_equal, restored, weights)


def test_a_run_resumes_with_a_newer_model_field_only_at_its_default():
    directory = Path(__file__).with_name("format_1")
    stored = read_record(directory / "run.json")
    newer = migrate_record(stored, {"data_fingerprint": "", "input_fingerprints": {}})
    assert newer["config"]["model"].items() >= {"straight": False, "stops_pixels": True}.items()
    newer["config"]["model"]["search_widths"] = []
    assert continue_record(directory, stored, newer)["config"] == newer["config"]
    newer["config"]["model"]["search_widths"] = [8]
    with pytest.raises(InputError, match=r"search_widths was \[\], now \[8\]"):
        continue_record(directory, stored, newer)


def test_another_run_cannot_reuse_a_directory(copy, clips, rrpn, refused, command):
    refused("seed was 0, now 1", *command, "--config.seed=1")
    rrpn("prepare", clips, "-o", copy / "other", "--short-side=33", "--min-motion=1")
    refused("on other data", *command, f"--config.data.prepared={copy / 'other'}")
    with filelock.FileLock(copy / ".lock"):
        refused("another run is using this directory", *command)
    (copy / "run.json").unlink()
    refused("but no run.json", *command)


def test_a_run_that_saved_nothing_may_be_retried_with_another_config(rrpn, command, tmp_path):
    assert (
        "not finite"
        in rrpn(*command, "--config.optimiser.learning_rate=1e39", "--config.checkpoint_every=99")[
            2
        ]
    )
    assert rrpn(*command)[0] == 0
    assert not any(row["skipped"] for row in rows_in(tmp_path))


def test_a_batch_that_cannot_fill_the_devices_takes_fewer():
    assert Trainer(load_config(CONFIG, {"data.scenes_per_batch": "1"})).mesh.size == 1


def test_a_config_file_gets_defaults_for_what_it_lacks_and_no_misspelt_key(refused, tmp_path):
    (tmp_path / "a.py").write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(): return ConfigDict({'data': {'crop': 64, 'corp': 1}})\n"
    )
    assert load_config(str(tmp_path / "a.py")).data.pool_steps == 1500
    refused("no key data.corp", "train", "--config", tmp_path / "a.py", "--dry-run")


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("no key stepz", "--config.stepz=1"),
        ("takes int", "--config.steps=many"),
        ("takes int", "--config.steps 1.5"),
        ("above 0", "--config.steps=0"),
        ("levels", "--config.levels=11"),
        ("too small", "--config.data.crop=8"),
        ("expected an override", "--steps=1"),
        ("directory of videos", "--config.data.real_per_batch=2"),
        ("not a prepared set", "--config.data.prepared=absent --config.data.real_per_batch=2"),
        ("data.stills", "--config.data.stills=absent"),
        ("no such file", "--config.validation.data=absent"),
        ("another architecture", "--config.init=fast"),
        ("one of muon, adam", "--config.optimiser.name=sgd"),
        ("does not divide a batch", "--config.microbatch=3"),
        ("there are", "--config.mesh.devices=999"),
        ("together", "--processes=2"),
        ("no such Python file or preset", "--config slow"),
        ("one of none, basic", "--config paper --config.model.refinement=all"),
    ],
)
def test_refuses_a_bad_config(refused, tmp_path, cause, arguments):
    refused(cause, "train", "--workdir", tmp_path / "run", "--config", "smoke", *arguments.split())
