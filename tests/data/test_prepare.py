import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rrpn_jax import InputError
from rrpn_jax.data import motion
from rrpn_jax.data.preparation import builders, windows
from rrpn_jax.data.preparation.prepare import assign_splits
from rrpn_jax.data.prepared import PreparedSet, stream_crops
from rrpn_jax.evaluation.triplets import Selection, read_triplets
from tests.media import pan, texture, write_clip

LOSSLESS = {"codec": "ffv1", "pix_fmt": "bgr0"}


def test_motion_is_measured_in_the_frames_own_pixels():
    first, last = map(motion.thumbnail, pan(2, (120, 160), speed=5))
    assert motion.measure_motion(first, last, (120, 160)) == pytest.approx(5, abs=0.3)


def test_each_kind_of_window_gets_its_verdict():
    a, b, c = pan(3, (60, 80), speed=2)
    cases = [[a, b, c], [a, a, a], [a, b, texture(60, 80, seed=1)], [a, a, b]]
    assert tuple(windows.judge(frames, min_motion=1) for frames in cases) == windows.VERDICTS


def test_prepare_keeps_true_frames_and_lists_skipped_files(rrpn, tmp_path):
    videos, frames = tmp_path / "videos", pan(5, (60, 80), speed=2)
    videos.mkdir()
    write_clip(videos / "a.mkv", [*frames, frames[-1], frames[-1], *pan(2, (60, 80))], **LOSSLESS)
    shutil.copy(videos / "a.mkv", videos / "copy.mkv")
    write_clip(videos / "short.mp4", pan(2))
    (videos / "text.mp4").write_text("words")
    (videos / "gone.mp4").symlink_to("absent")
    status, out, _ = rrpn("prepare", videos, "-o", tmp_path / "set", "--short-side=60")
    assert status == 0
    assert "|a.mkv|train|2|1|" in out.replace(" ", "")
    for line in ("copy.mkv: it is a copy of a.mkv", "short.mp4: it has fewer", "text.mp4", "gone"):
        assert f"skipped {line}" in out
    stored = [one[1:4] for one in read_triplets(tmp_path / "set", Selection(split="train"))]
    np.testing.assert_array_equal(stored, [frames[:3], frames[2:]])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "videos"]


def test_an_explicit_short_side_upscales_and_shards_hold_all_records(
    rrpn, monkeypatch, clips, tmp_path
):
    monkeypatch.setattr(builders, "SHARD_BYTES", 100_000)
    options = "--jpeg=90", "--short-side=480"
    assert rrpn("prepare", clips / "1.mkv", "-o", tmp_path / "set", *options)[0] == 0
    triplets = list(read_triplets(tmp_path / "set", Selection(split="train")))
    assert [one.first.shape for one in triplets] == [(480, 720, 3)] * 5
    assert len(list((tmp_path / "set").glob("*array_record*"))) > 1


def test_the_default_only_downscales_and_training_skips_small_windows(rrpn, tmp_path, caplog):
    for side in (16, 24, 32, 500):
        frames = [np.full((side, side, 3), side // 4 + step, np.uint8) for step in range(3)]
        write_clip(tmp_path / f"{side}.mkv", frames, **LOSSLESS)
    assert rrpn("prepare", tmp_path, "-o", tmp_path / "set", "--min-motion=0")[0] == 0
    dataset = PreparedSet(tmp_path / "set")
    triplets = {
        split: [*read_triplets(tmp_path / "set", Selection(split=split))] for split in dataset.sizes
    }
    assert sorted(len(one.first) for part in triplets.values() for one in part) == [16, 24, 32, 480]
    largest = max(triplets["train"], key=lambda one: len(one.first))
    assert dataset.short_side == len(largest.first)
    [(crops, _)] = stream_crops(
        dataset.windows("train"), seed=0, steps=range(1), per_step=4, ranks=range(4),
        crop=dataset.short_side, any_time=True, workers=1,
    )  # fmt: skip
    np.testing.assert_array_equal(crops, [largest[1:4]] * 4)
    assert "skipped 1 of 2 windows" in caplog.text


@pytest.mark.parametrize("output", [".", "../link", "../dangling"])
def test_prepare_writes_to_the_working_directory_and_through_symlinks(
    rrpn, clips, tmp_path, monkeypatch, output
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    (tmp_path / "dangling").symlink_to("absent")
    monkeypatch.chdir(tmp_path / "empty")
    assert rrpn("prepare", clips / "3.mkv", "-o", output)[0] == 0
    assert PreparedSet(output).sizes == {"train": 5}
    assert (tmp_path / "link").is_symlink() and (tmp_path / "dangling").is_symlink()
    assert not [*tmp_path.rglob(".rrpn-*")]


# One frame exceeds the first limit, and only a shard exceeds the second.
@pytest.mark.parametrize("max_file_bytes", [1000, 20_000])
def test_a_failed_write_is_one_line(refused, clips, tmp_path, max_file_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        refused("set: cannot be written", "prepare", clips / "3.mkv", "-o", tmp_path / "set")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_prepare_finds_mxf_and_3gp_videos(rrpn, tmp_path):
    write_clip(tmp_path / "a.MXF", pan(3), rate=25, codec="mpeg2video")
    write_clip(tmp_path / "b.3gp", pan(3), codec="mpeg4")
    assert rrpn("prepare", tmp_path, "-o", tmp_path / "set")[0] == 0
    assert sum(PreparedSet(tmp_path / "set").sizes.values()) == 2


def test_no_video_is_in_two_splits(prepared):
    sources = [
        {one.name.split(":")[0] for one in read_triplets(prepared, Selection(split=split))}
        for split in ("train", "validation", "test")
    ]
    assert sorted(name for names in sources for name in names) == ["1.mkv", "2.mkv", "3.mkv"]


@pytest.mark.parametrize("seed", range(5))
def test_held_out_splits_are_about_five_percent(seed):
    counts = np.random.default_rng(seed).integers(0, 40, 200)
    splits = np.array(assign_splits(counts.tolist()))
    assert set(splits[counts == 0]) <= {""}
    for split in ("validation", "test"):
        assert 0.045 < counts[splits == split].sum() / counts.sum() <= 0.05


def test_longer_windows_give_true_frames_at_other_times(rrpn, tmp_path):
    clock = [np.full((32, 48, 3), 20 + 3 * step, np.uint8) for step in range(9)]
    clip = write_clip(tmp_path / "a.mkv", clock, **LOSSLESS)
    rrpn("prepare", clip, "-o", tmp_path / "set", "--window=5", "--short-side=32", "--min-motion=0")
    scored = read_triplets(tmp_path / "set", Selection(split="train"))
    assert [one.t for one in scored] == [0.25, 0.5, 0.75] * 2
    for any_time, kinds in ((True, 5), (False, 1)):
        [(triplets, times)] = stream_crops(
            PreparedSet(tmp_path / "set").windows("train"), seed=0, steps=range(1), per_step=99,
            ranks=range(99), crop=16, any_time=any_time, workers=1,
        )  # fmt: skip
        first, middle, last = triplets.mean(axis=(2, 3, 4)).T
        np.testing.assert_allclose(times, (middle - first) / (last - first), atol=1e-6)
        assert len(set(times)) == kinds


def test_an_epoch_holds_each_window_once_and_a_host_reads_only_its_shard(prepared):
    records, read = PreparedSet(prepared).windows("train"), []

    class Watched:
        find_indices = records.find_indices

        def __len__(self):
            return len(records)

        def __getitem__(self, index):
            read.append(index)
            return records[index]

    def crops(steps, ranks, workers):
        read.clear()
        options = {"seed": 1, "per_step": 5, "crop": 16, "any_time": True, "workers": workers}
        return [c for c, _ in stream_crops(Watched(), steps=steps, ranks=ranks, **options)]

    whole = np.array(crops(range(3), range(5), workers=1))
    assert sorted(read[:5]) == sorted(read[5:10]) == list(range(5))
    assert read[:5] != read[5:10]
    np.testing.assert_array_equal(crops(range(1, 3), [1, 4], workers=3), whole[1:, [1, 4]])
    assert len(read) == 4


def test_tfds_itself_opens_a_set_without_tensorflow(prepared):
    code = (
        "import sys, tensorflow_datasets as tfds;"
        "print(tfds.builder_from_directory(sys.argv[1]).as_data_source('test')[0]['frame_2'].shape,"
        "'tensorflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, prepared], text=True)
    assert output.strip() == "(32, 48, 3) False"


def test_a_stored_set_of_format_1_opens():
    stored = read_triplets(Path(__file__).with_name("format_1"), Selection(split="train"))
    np.testing.assert_array_equal([one[1:4] for one in stored], [pan(3, (16, 16), speed=1)])


def test_a_newer_or_damaged_set_is_refused(prepared, tmp_path):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    [shard] = tmp_path.glob("*test*")
    shard.write_bytes(shard.read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        list(read_triplets(tmp_path))
    (tmp_path / "metadata.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer"):
        PreparedSet(tmp_path)


def test_prepare_refuses(refused, clips, prepared, tmp_path):
    target = ["-o", tmp_path / "set"]
    refused("already exists", "prepare", clips, "-o", prepared)
    refused("does not exist", "prepare", clips, "-o", tmp_path / "a" / "b")
    refused("no such file", "prepare", tmp_path / "absent", *target)
    refused("holds no video", "prepare", tmp_path, *target)
    refused("3 to 17", "prepare", clips, *target, "--window=2")
    refused("little motion: 15", "prepare", clips, *target, "--short-side=32", "--min-motion=99")
