import pytest

import rrpn_jax


@pytest.fixture
def convert_video(tmp_path):
    """Calls `interpolate_video` with the defaults `model="blend"` and `crf=0`."""

    def run_job(source, suffix=".mp4", **options):
        target = tmp_path / f"out{suffix}"
        rrpn_jax.interpolate_video(source, target, **{"model": "blend", "crf": 0} | options)
        return target

    return run_job
