"""Middlebury's `.flo` and KITTI's 16-bit PNG. In memory, an unknown pixel is NaN."""

import struct
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from rrpn_jax.errors import InputError
from rrpn_jax.files import write_bytes
from rrpn_jax.limits import MAX_PIXELS

FlowField = Float[np.ndarray, "h w 2"]

_FLO_HEADER, _FLO_TAG = struct.Struct("<4sii"), b"PIEH"
# Middlebury writes the first for an unknown pixel, and reads values above the second as unknown.
_FLO_UNKNOWN, _FLO_LIMIT = 1e10, 1e9
# The signature and first chunk's name, then its width, height, bits and colour type.
_PNG_HEADER, _PNG_TAG = struct.Struct(">16sIIBB"), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_KITTI_STEPS, _KITTI_ZERO = 64, 2**15


def read_flow(path: str | Path) -> FlowField:
    """A `.flo` or KITTI file's (dx, dy), as float32."""
    path = Path(path)
    return _read_flo(path) if flow_format(path) == ".flo" else _read_kitti(path)


def write_flow(path: str | Path, flow: FlowField, *, overwrite: bool = True) -> None:
    """Writes `.flo`, which is exact, or KITTI's `.png`, which rounds to 1/64 of a pixel."""
    path, flow = Path(path), np.asarray(flow, np.float32)
    if flow.ndim != 3 or flow.shape[2] != 2:
        raise InputError(f"{path}: a flow must be (H, W, 2), not {flow.shape}")
    _check_size(path, *flow.shape[:2])
    known = np.isfinite(flow[..., :1]) & np.isfinite(flow[..., 1:])
    if flow_format(path) == ".flo":
        header = _FLO_HEADER.pack(_FLO_TAG, flow.shape[1], flow.shape[0])
        write_bytes(
            path, header + np.where(known, flow, _FLO_UNKNOWN).astype("<f4").tobytes(), overwrite
        )
        return
    codes = np.round(np.where(known, flow, 0) * _KITTI_STEPS) + _KITTI_ZERO
    if codes.min() < 0 or codes.max() >= 2**16:
        raise InputError(f"{path}: KITTI's format holds motion under 512 pixels; write .flo")
    bgr = np.concatenate([known, codes[..., ::-1]], axis=-1).astype(np.uint16)
    write_bytes(path, cv2.imencode(".png", bgr)[1].tobytes(), overwrite)


def flow_format(path: Path) -> str:
    if path.suffix.lower() not in (".flo", ".png"):
        raise InputError(f"{path}: unknown extension; a flow is .flo, or KITTI's .png")
    return path.suffix.lower()


def _read_flo(path: Path) -> FlowField:
    width, height = _read_header(path, _FLO_HEADER, _FLO_TAG)
    _check_size(path, height, width)
    expected, actual = _FLO_HEADER.size + 8 * width * height, path.stat().st_size
    if actual != expected:
        fault = "cut off" if actual < expected else "too long"
        raise InputError(f"{path}: the file is {fault} for {width}x{height} pixels")
    flow = np.fromfile(path, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2)
    flow[~(np.maximum(*np.moveaxis(np.abs(flow), -1, 0)) <= _FLO_LIMIT)] = np.nan
    return flow


def _read_kitti(path: Path) -> FlowField:
    width, height, bits, colour_type = _read_header(path, _PNG_HEADER, _PNG_TAG)
    _check_size(path, height, width)
    if (bits, colour_type) != (16, 2):
        raise InputError(f"{path}: is an image, not KITTI's 16-bit flow")
    content = path.read_bytes()
    if b"\0\0\0\0IEND" not in content[:-4]:
        raise InputError(f"{path}: the file is cut off")
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None:
        raise InputError(f"{path}: the file is damaged")
    flow = (bgr[..., [2, 1]].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS
    flow[bgr[..., 0] == 0] = np.nan
    return flow


def _read_header(path: Path, layout: struct.Struct, tag: bytes) -> tuple[int, ...]:
    with path.open("rb") as file:
        header = file.read(layout.size)
    if not tag.startswith(header[: len(tag)]):
        raise InputError(f"{path}: not a {path.suffix} file")
    if len(header) < layout.size:
        raise InputError(f"{path}: the file is cut off")
    return layout.unpack(header)[1:]


def _check_size(path: Path, height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise InputError(f"{path}: a flow has 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")
