"""Scene cut detection, compensated for motion and illumination changes."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

GreyFrame = UInt8[np.ndarray, "h w"]

THUMBNAIL_PIXELS = 96 * 160
# The minimum similarity of detail between two aligned frames of one shot.
MIN_SIMILARITY = 0.3
# Contrasts, in grey levels. A blank frame ends a fade, unless its neighbour has high contrast.
BLANK_STD, HIGH_CONTRAST_STD = 2.0, 30.0


def is_cut(first: GreyFrame, last: GreyFrame) -> bool:
    return compute_similarity(first, last) < MIN_SIMILARITY


def compute_similarity(first: GreyFrame, last: GreyFrame) -> float:
    """The correlation of the frames' detail, after matching histograms and compensating motion."""
    low_contrast, high_contrast = sorted(
        (create_thumbnail(first), create_thumbnail(last)), key=lambda frame: frame.std()
    )
    if low_contrast.std() < BLANK_STD:
        # A flash can saturate a frame.
        return float(high_contrast.std() < HIGH_CONTRAST_STD or low_contrast.mean() > 200)
    low_contrast, high_contrast = _crop_letterbox(low_contrast, high_contrast)
    correlation = _correlate_detail(low_contrast, high_contrast)
    if correlation > 0.8:
        return correlation
    return max(
        correlation,
        *(
            _correlate_aligned(low_contrast, other)
            for other in (high_contrast, _match_histogram(high_contrast, low_contrast))
        ),
    )


def compute_dis_flow(first: GreyFrame, last: GreyFrame) -> Float[np.ndarray, "h w 2"]:
    """Kroeger et al.'s DIS flow."""
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(first, last, None)  # type: ignore[call-overload]


def create_thumbnail(frame: GreyFrame, pixel_count: int = THUMBNAIL_PIXELS) -> GreyFrame:
    aspect = np.clip(frame.shape[1] / frame.shape[0], 0.25, 4)
    height = round((pixel_count / aspect) ** 0.5)
    return cv2.resize(frame, (round(aspect * height), height), interpolation=cv2.INTER_AREA)


def _crop_letterbox(first: GreyFrame, last: GreyFrame) -> tuple[GreyFrame, GreyFrame]:
    """The edges of a letterbox would match across any cut."""
    content_indices = [np.flatnonzero(np.ptp([first, last], axis=(0, axis)) > 4) for axis in (2, 1)]
    # Letterboxed content spans one axis; a small object on a flat background does not.
    is_full = any(len(s) > 0.9 * side for s, side in zip(content_indices, first.shape, strict=True))
    if not is_full or min(map(len, content_indices)) < 24:
        return first, last
    content_box = tuple(slice(indices[0] + 1, indices[-1]) for indices in content_indices)
    return first[content_box].copy(), last[content_box].copy()


def _match_histogram(frame: GreyFrame, reference: GreyFrame) -> GreyFrame:
    """Maps `frame` to the histogram of `reference`. This inverts a gain, even with clipping."""
    counts = np.bincount(frame.ravel(), minlength=256)
    ranks = (np.cumsum(counts) - counts // 2).clip(1) - 1
    return np.sort(reference, axis=None, kind="stable")[ranks][frame]


def _correlate_aligned(first: GreyFrame, last: GreyFrame) -> float:
    """The better correlation after flow, without and with a global shift for fast pans."""
    (dx, dy), _ = cv2.phaseCorrelate(_extract_detail(first), _extract_detail(last))
    shift = np.array([[1, 0, -dx], [0, 1, -dy]])
    shifted = cv2.warpAffine(last, shift, last.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    return max(_correlate_detail(first, _warp_frame(other, first)) for other in (last, shifted))


def _warp_frame(frame: GreyFrame, reference: GreyFrame) -> GreyFrame:
    rows, columns = np.indices(reference.shape, np.float32)
    dx, dy = np.moveaxis(compute_dis_flow(reference, frame), -1, 0)
    return cv2.remap(frame, columns + dx, rows + dy, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _correlate_detail(first: GreyFrame, last: GreyFrame) -> float:
    a, b = _extract_detail(first), _extract_detail(last)
    return float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-9))


def _extract_detail(frame: GreyFrame) -> Float[np.ndarray, "h w"]:
    """A contrast-normalised band-pass, so that captions and logos are weighted only by area."""
    values = frame.astype(np.float32)
    band = cv2.GaussianBlur(values, (0, 0), 0.7) - cv2.GaussianBlur(values, (0, 0), 2)
    return band / np.sqrt(cv2.blur(band * band, (9, 9)) + 1)
