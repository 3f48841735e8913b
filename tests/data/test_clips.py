import numpy as np
import pytest

from rrpn_jax import InputError
from rrpn_jax.data.clips import sample_triplets, survey_clips
from tests.media import pan, write_clip


def grey(levels):
    return [np.full((32, 48, 3), level, np.uint8) for level in levels]


def test_triplets_have_true_times_and_avoid_cuts_and_repeats(tmp_path):
    # Brightness is a clock, with one repeated frame and one cut.
    levels = [*range(20, 81, 6), 80, *range(86, 110, 6), *range(180, 240, 6)]
    write_clip(tmp_path / "a.mkv", grey(levels), codec="ffv1", pix_fmt="bgr0")
    clips = survey_clips([tmp_path / "a.mkv"])
    triplets, times = sample_triplets(clips, 300, 16, np.random.default_rng(0))
    first, middle, last = triplets.mean(axis=(2, 3, 4)).T
    np.testing.assert_allclose(times, (middle - first) / (last - first), atol=1e-6)
    assert (last - first).max() == 48
    assert len(np.unique(times)) > 5
    assert set(sample_triplets(clips, 50, 16, np.random.default_rng(0), any_time=False)[1]) == {0.5}


def test_a_directory_without_motion_is_refused(tmp_path):
    write_clip(tmp_path / "still.mp4", grey([50] * 5))
    write_clip(tmp_path / "short.mp4", pan(2))
    with pytest.raises(InputError, match="motion"):
        survey_clips(list(tmp_path.iterdir()))


def test_an_unreadable_clip_is_named_and_skipped(clips, tmp_path, caplog):
    (tmp_path / "bad.mp4").write_text("words")
    assert len(survey_clips([tmp_path / "bad.mp4", clips / "1.mkv"])) == 1
    assert "bad.mp4" in caplog.text
