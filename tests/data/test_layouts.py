"""Miniatures of each benchmark, laid out as its download unpacks."""

import json

import cv2
import numpy as np
import pytest

from rrpn_jax.data.layouts import find_examples
from rrpn_jax.evaluation.triplets import Selection, read_triplets
from tests.media import pan

FRAMES = pan(3, (16, 20))
DECOY = np.zeros((16, 20, 3), np.uint8)


def write(root, pattern, names, images=FRAMES):
    for name, image in zip(names, images, strict=False):
        path = root / pattern.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image[..., ::-1])


def middlebury(root):
    write(root, "other-data/Venus/frame{}.png", ["10", "11", "09"], [*FRAMES[::2], DECOY])
    write(root, "other-gt-interp/Venus/frame{}.png", ["10i11"], FRAMES[1:])


def ucf101(root):
    names = ["00", "01_gt", "02", "01_ours"]
    write(root, "ucf101_interp_ours/11/frame_{}.png", names, [*FRAMES, DECOY])


def vimeo(root):
    write(root, "vimeo_triplet/sequences/00001/0389/im{}.png", "123")
    write(root, "vimeo_triplet/sequences/00001/0001/im{}.png", "321")
    (root / "vimeo_triplet/tri_trainlist.txt").write_text("00001/0001\n\n")
    (root / "vimeo_triplet/tri_testlist.txt").write_bytes(b"\xef\xbb\xbf00001/0389 \r\n\r\n")


def vimeo_test_set(root):
    write(root, "vimeo_interp_test/target/00001/0389/im{}.png", "123")
    write(root, "vimeo_interp_test/input/00001/0389/im{}.png", "13", FRAMES[::2])
    (root / "vimeo_interp_test/tri_testlist.txt").write_text("00001/0389\n")


def snu_film(root, splits=("easy",)):
    pattern = "test/GOPRO_test/GOPR0384_11_00/00000{}.png"
    write(root, pattern, "123")
    (root / "eval_modes").mkdir()
    for split, order in zip(splits, ("123", "132"), strict=False):
        line = " ".join("data/SNU-FILM/" + pattern.format(number) for number in order)
        (root / "eval_modes" / f"test-{split}.txt").write_text(line + "\n")


@pytest.mark.parametrize("lay_out", [middlebury, ucf101, vimeo, vimeo_test_set, snu_film])
def test_reads_the_test_triplet(lay_out, tmp_path):
    lay_out(tmp_path)
    np.testing.assert_array_equal([one[1:4] for one in read_triplets(tmp_path)], [FRAMES])


def test_snu_film_is_scored_in_its_parts(rrpn, refused, tmp_path):
    snu_film(tmp_path, ("easy", "extreme"))
    whole, part = (
        json.loads(rrpn("evaluate", tmp_path, "--model=blend", "--json", *split)[1])
        for split in ([], ["--split=extreme"])
    )
    assert whole["splits"]["extreme"] == part != whole["splits"]["easy"]
    refused("has no split hard, only easy, extreme", "evaluate", tmp_path, "--split=hard")


def test_vimeo_is_prepared_as_it_is(rrpn, refused, tmp_path):
    vimeo(tmp_path)
    source, target = tmp_path / "vimeo_triplet", tmp_path / "set"
    refused("stored as it is", "prepare", source, "-o", target, "--window=5")
    assert "1 test, 1 train" in rrpn("prepare", source, "-o", target)[1]
    for split, expected in (("test", FRAMES), ("train", FRAMES[::-1])):
        stored = [one[1:4] for one in read_triplets(target, Selection(split=split))]
        np.testing.assert_array_equal(stored, [expected])


def test_prepare_refuses_a_truncated_or_resized_vimeo_frame(refused, tmp_path):
    vimeo(tmp_path)
    path = tmp_path / "vimeo_triplet/sequences/00001/0389/im3.png"
    path.write_bytes(path.read_bytes()[:200])
    refused("0389/im3.png: the PNG file is truncated", "prepare", tmp_path, "-o", tmp_path / "set")
    cv2.imwrite(str(path), DECOY[1:])
    refused("0389: its frames differ in size", "prepare", tmp_path, "-o", tmp_path / "set")


def test_a_missing_frame_or_a_bad_list_is_named(refused, tmp_path):
    vimeo(tmp_path)
    (tmp_path / "vimeo_triplet/sequences/00001/0389/im3.png").unlink()
    refused("0389/im3.png", "evaluate", tmp_path)
    refused("0389/im3.png", "prepare", tmp_path, "-o", tmp_path / "set")
    (tmp_path / "vimeo_triplet/tri_testlist.txt").write_text("00001/0389", "utf-16")
    refused("not UTF-8", "evaluate", tmp_path)


@pytest.mark.parametrize("name", ["frame10i11.png", "frame_01_gt.png"])
def test_symlinked_scenes_are_found_and_hidden_ones_are_skipped(tmp_path, name):
    for scene in (tmp_path / "external", tmp_path / "root" / ".hidden"):
        scene.mkdir(parents=True)
        (scene / name).touch()
    (tmp_path / "root" / "linked").symlink_to(tmp_path / "external")
    assert [example.name for example in find_examples(tmp_path / "root")] == ["linked"]
