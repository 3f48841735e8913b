import numpy as np
from skimage.registration import phase_cross_correlation

from rrpn_jax.data.clips import sample_triplets, survey_clips
from rrpn_jax.data.pans import crop_pan_window, draw_pan
from rrpn_jax.data.prepared import PreparedSet, stream_crops
from tests.media import texture, write_clip


def test_the_window_moves_steadily_and_keeps_its_size_in_any_frame():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, gap, pan = rng.integers(8, 120, 2), rng.integers(2, 9), draw_pan(1, rng)
        places = np.moveaxis(np.indices(size), 0, -1)
        windows = np.array([crop_pan_window(places, pan, k, gap, 16) for k in range(gap + 1)])
        assert (windows.shape[1:3] >= np.minimum(size, 16)).all()
        assert not np.diff(windows, 2, axis=0).any()
        moved = windows[-1, 0, 0] - windows[0, 0, 0]
        assert (np.abs(moved - pan) <= gap / 2)[size > 90].all()


def test_a_still_camera_pans_in_the_given_fraction_of_crops(rrpn, tmp_path):
    # A fade, so that the clip counts as moving.
    frames = [texture(192, 192) // 2 + 6 * step for step in range(9)]
    clip = write_clip(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt="bgr0")
    rrpn("prepare", clip, "-o", tmp_path / "set", "--short-side=192", "--min-motion=0")

    def from_clips(share):
        rng = np.random.default_rng(0)
        return sample_triplets(survey_clips([clip]), 60, 96, rng, pan_share=share)

    def from_prepared(share):
        [crops] = stream_crops(
            PreparedSet(tmp_path / "set").windows("train"), seed=0, steps=range(1), per_step=60,
            ranks=range(60), crop=96, any_time=True, workers=1, pan_share=share,
        )  # fmt: skip
        return crops

    def shifts(triplets):
        greys = triplets.mean(axis=-1)
        found = [
            [phase_cross_correlation(a, x, upsample_factor=10)[0] for x in (b, c)]
            for a, b, c in greys
        ]
        return np.swapaxes(found, 0, 1)

    for cut in (from_clips, from_prepared):
        assert np.abs(shifts(cut(0)[0])).max() < 0.3
        triplets, times = cut(0.5)
        to_middle, to_last = shifts(triplets)
        moving = np.abs(to_last).max(axis=1) > 0.5
        assert 0.25 < moving.mean() < 0.7
        assert np.median(np.abs(to_middle - times[:, None] * to_last)[moving]) < 0.3
