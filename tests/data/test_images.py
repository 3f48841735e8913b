import struct
import zlib

import cv2
import numpy as np
import pytest

from rrpn_jax import InputError, read_flow
from rrpn_jax.data.synthetic.textures import make_textures
from rrpn_jax.evaluation.triplets import Selection, read_triplets
from rrpn_jax.image.files import read_image
from tests.media import pan, texture, write_clip

IMAGE = texture(48, 64)
CORRUPTIONS = {
    "truncated": lambda content: content[: len(content) * 2 // 3],
    "last_byte_missing": lambda content: content[:-1],
    "zero_filled": lambda content: content[: len(content) * 2 // 3].ljust(len(content), b"\0"),
    "middle_missing": lambda content: content[: len(content) // 2] + content[-12:],
}


def encode(suffix):
    return cv2.imencode(suffix, IMAGE)[1].tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_image_is_refused(refused, tmp_path, suffix, corruption):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(CORRUPTIONS[corruption](encode(suffix)))
    for command in ("flow", "levels"):
        refused("file is truncated or corrupt", command, path, path, "-o", tmp_path / "out.png")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp"])
def test_an_intact_image_with_trailing_bytes_is_read(tmp_path, suffix):
    (tmp_path / "image").write_bytes(encode(suffix) + b"trailer \xff\xda")
    assert np.abs(read_image(tmp_path / "image")[..., ::-1] - IMAGE.astype(int)).mean() < 5


@pytest.mark.parametrize("side", [7000, 10_000, 16_000, 40_000])
def test_an_oversized_image_is_refused_from_its_header(refused, tmp_path, recwarn, side):
    content, path = encode(".png"), tmp_path / "a.png"
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    refused("a.png: images must have at most 36,000,000", "flow", path, path, "-o", tmp_path / "o")
    assert not [warning for warning in recwarn if "PIL" in warning.filename]


def test_a_corrupt_photograph_is_skipped_unless_it_is_the_only_one(tmp_path, caplog):
    intact, corrupt = tmp_path / "intact.png", tmp_path / "corrupt.jpg"
    cv2.imwrite(str(intact), np.full_like(IMAGE, 7))
    corrupt.write_bytes(CORRUPTIONS["zero_filled"](encode(".jpg")))
    rng = np.random.default_rng(0)
    np.testing.assert_array_equal(make_textures([corrupt, intact], 2, 8, rng), 7)
    assert "corrupt.jpg" in caplog.text
    with pytest.raises(InputError, match="truncated"):
        make_textures([corrupt], 2, 8, rng)


def test_flow_evaluate_and_prepare_apply_the_display_rotation(rrpn, tmp_path):
    frames = pan(3)
    clip = write_clip(
        tmp_path / "in.mov", frames, codec="png", pix_fmt="rgb24",
        configure=lambda stream: stream.set_display_rotation(90),
    )  # fmt: skip
    expected = [[np.rot90(frame) for frame in frames]]
    np.testing.assert_array_equal([one[1:4] for one in read_triplets(clip)], expected)
    rrpn("prepare", clip, "-o", tmp_path / "set")
    records = read_triplets(tmp_path / "set", Selection(split="train"))
    np.testing.assert_array_equal([one[1:4] for one in records], expected)
    rrpn("flow", clip, "-o", tmp_path / "flows", "--model=blend")
    assert read_flow(tmp_path / "flows/forward/000000.flo").shape == (48, 32, 2)
