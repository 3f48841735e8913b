import json
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

import rrpn_jax
from rrpn_jax.model.storage.weights import PRESET_DIRECTORY, find_weights, save_weights


def test_version_1_opens_and_survives_a_round_trip(tmp_path):
    path = Path(__file__).parents[1] / "training" / "format_1" / "weights.safetensors"
    old = rrpn_jax.load(path)
    assert flatten_dict(old.params, sep="/").keys() == safetensors.numpy.load_file(path).keys()
    save_weights(tmp_path / "a.safetensors", old.level, old.variables)
    loaded = rrpn_jax.load(tmp_path / "a.safetensors")
    assert loaded.level == old.level
    jax.tree.map(np.testing.assert_array_equal, loaded.params, old.params)
    content = (tmp_path / "a.safetensors").read_bytes()
    (tmp_path / "a.safetensors").write_bytes(content[:-4] + np.float32(0.125).tobytes())
    with pytest.raises(rrpn_jax.InputError, match="SHA-256"):
        rrpn_jax.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    ("cause", "corrupt"),
    [
        ("newer", lambda header, tensors: header.update(format_version=99)),
        ("no level function", lambda header, tensors: header["model"].update(name="os.system")),
        ("do not fit", lambda header, tensors: header["model"].update(widths=[8, 8])),
        ("do not fit", lambda header, tensors: tensors.popitem()),
        ("damaged", lambda header, tensors: header.clear()),
        ("NaN", lambda header, tensors: next(iter(tensors.values())).fill(np.nan)),
        ("SHA-256", lambda header, tensors: next(iter(tensors.values())).fill(0)),
        ("SHA-256", lambda header, tensors: header["model"].update(straight=False)),
    ],
)
def test_refuses_a_corrupt_file(tmp_path, cause, corrupt):
    with safetensors.safe_open(find_weights("compact"), "numpy") as file:
        header = json.loads(file.metadata()["rrpn_jax"])
    tensors = safetensors.numpy.load_file(find_weights("compact"))
    corrupt(header, tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "a", {"rrpn_jax": json.dumps(header)})
    with pytest.raises(rrpn_jax.InputError, match=cause):
        rrpn_jax.load(tmp_path / "a")


@pytest.mark.parametrize(
    "content", [b"", pickle.dumps({}), find_weights("compact").read_bytes()[:9999]], ids=len
)
def test_refuses_other_files(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(rrpn_jax.InputError, match="not an rrpn-jax weights file"):
        rrpn_jax.load(tmp_path / "a")


@pytest.mark.parametrize(
    "preset", sorted(PRESET_DIRECTORY.glob("*.safetensors")), ids=lambda p: p.stem
)
def test_a_preset_passes_the_checks_of_any_other_file(tmp_path, preset):
    copy = rrpn_jax.load(shutil.copy(preset, tmp_path))
    assert copy.level == rrpn_jax.load(preset.stem).level
    content = preset.read_bytes()
    (tmp_path / preset.name).write_bytes(content[:-1000] + bytes(1000))
    with pytest.raises(rrpn_jax.InputError, match="SHA-256"):
        rrpn_jax.load(tmp_path / preset.name)
