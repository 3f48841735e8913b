"""`format_1/sweep` was written by release 0.5.0. Its plot is omitted."""

import json
import shutil
from pathlib import Path

import pytest

from rrpn_jax.experiments import sweep


def test_a_sweep_directory_of_format_1_opens(rrpn, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    [stored_path] = Path("sweep/scores").iterdir()
    stored_bytes = stored_path.read_bytes()

    status, _, error = rrpn("sweep", "scenes", "--model", "blend", "-o", "sweep")

    assert status == 0, error
    assert stored_path.read_bytes() == stored_bytes
    # The code digest differs from 0.5.0's, so the cell is scored again.
    [new_path] = set(Path("sweep/scores").iterdir()) - {stored_path}
    [actual] = json.loads(new_path.read_bytes())["samples"]
    [expected] = sweep._read_scores(None, stored_path).samples
    for metric in ("psnr", "ssim", "ie", "nie", "mae"):
        assert actual[metric] == pytest.approx(expected[metric])
