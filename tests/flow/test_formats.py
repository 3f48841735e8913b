import struct

import av
import cv2
import numpy as np
import pytest

from rrpn_jax import InputError, read_flow, write_flow


def random_flow(seed, holes=True):
    rng = np.random.default_rng(seed)
    flow = np.float32(rng.uniform(-500, 500, (*rng.integers(2, 30, 2), 2)))
    flow[holes & (rng.random(flow.shape[:2]) < 0.2)] = np.nan
    return flow


@pytest.mark.parametrize("seed", range(4))
def test_opencv_reads_our_flo_files_and_we_read_its(tmp_path, seed):
    flow, ours, theirs = random_flow(seed, holes=False), tmp_path / "a.flo", tmp_path / "b.flo"
    write_flow(ours, flow)
    cv2.writeOpticalFlow(str(theirs), flow)
    np.testing.assert_array_equal(cv2.readOpticalFlow(str(ours)), flow)
    np.testing.assert_array_equal(read_flow(theirs), flow)
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize(("name", "step"), [("a.FLO", 0), ("ü 1%.png", 1 / 64)])
@pytest.mark.parametrize("seed", range(3))
def test_unknown_pixels_survive(tmp_path, name, step, seed):
    write_flow(tmp_path / name, random_flow(seed))
    np.testing.assert_allclose(read_flow(tmp_path / name), random_flow(seed), atol=step / 2, rtol=0)


def test_files_hold_the_benchmarks_own_codes(tmp_path):
    flow = [[[1.5, -2], [np.nan, 0]]]
    write_flow(tmp_path / "a.png", flow)
    with av.open(tmp_path / "a.png") as file:
        codes = next(file.decode()).to_ndarray(format="rgb48be")
    assert codes[0, 0].tolist() == [2**15 + 96, 2**15 - 128, 1]
    assert codes[0, 1, 2] == 0
    write_flow(tmp_path / "a.flo", flow)
    assert (cv2.readOpticalFlow(str(tmp_path / "a.flo"))[0, 1] > 1e9).all()


@pytest.mark.parametrize("name", ["a.flo", "a.png"])
def test_a_file_cut_anywhere_is_refused_quietly(tmp_path, capfd, name):
    write_flow(path := tmp_path / name, random_flow(0))
    content = path.read_bytes()
    for length in (0, 3, 11, 20, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut off"):
            read_flow(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("size", [(2**30, 2**30), (-4, -4), (0, 5)])
def test_an_absurd_header_is_refused(tmp_path, size):
    (tmp_path / "a.flo").write_bytes(b"PIEH" + struct.pack("<ii", *size) + bytes(128))
    write_flow(tmp_path / "a.png", random_flow(0))
    png = (tmp_path / "a.png").read_bytes()
    (tmp_path / "a.png").write_bytes(png[:16] + struct.pack(">ii", *size) + png[24:])
    for name in ("a.flo", "a.png"):
        with pytest.raises(InputError, match="1 to 36,000,000 pixels"):
            read_flow(tmp_path / name)


def test_refuses_what_is_not_flow_or_does_not_fit(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(InputError, match="is an image"):
        read_flow(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"not a \.flo file"):
        read_flow((tmp_path / "a.png").rename(tmp_path / "a.flo"))
    with pytest.raises(InputError, match="under 512"):
        write_flow(tmp_path / "b.png", np.full((2, 2, 2), 512))
