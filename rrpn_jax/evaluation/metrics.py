"""Scores of one 8-bit frame against the truth. Errors are on the scale 0-255."""

import math

import cv2
import numpy as np
from jaxtyping import Float

from rrpn_jax.errors import InputError
from rrpn_jax.image.frame import Frame

# The score of an exact frame, so that one does not make a set's mean infinite.
MAX_PSNR = 100.0
SSIM_WINDOW = 11

Values = Float[np.ndarray, "h w c"]


def score_frame(frame: Frame, truth: Frame) -> dict[str, float]:
    if min(truth.shape[:2]) < SSIM_WINDOW:
        raise InputError(f"scoring needs frames of at least {SSIM_WINDOW}x{SSIM_WINDOW} pixels")
    pair = frame.astype(np.float64), truth.astype(np.float64)
    return {name: float(metric(*pair)) for name, metric in METRICS.items()}


def compute_psnr(frame: Values, truth: Values) -> float:
    error = ie(frame, truth)
    return min(20 * math.log10(255 / error), MAX_PSNR) if error else MAX_PSNR


def ssim(frame: Values, truth: Values) -> float:
    """Wang et al.'s index, with a Gaussian window of sigma 1.5, averaged over the channels."""
    margin = SSIM_WINDOW // 2

    def local_mean(values: np.ndarray) -> np.ndarray:
        blurred = cv2.GaussianBlur(values, (SSIM_WINDOW, SSIM_WINDOW), 1.5)
        return blurred[margin:-margin, margin:-margin]

    frame_mean, truth_mean = local_mean(frame), local_mean(truth)
    product, squares = frame_mean * truth_mean, frame_mean**2 + truth_mean**2
    covariance = local_mean(frame * truth) - product
    variances = local_mean(frame**2 + truth**2) - squares
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2)))


def ie(frame: Values, truth: Values) -> float:
    """Interpolation error: the root mean square difference."""
    return math.sqrt(np.mean((frame - truth) ** 2))


def nie(frame: Values, truth: Values) -> float:
    """Normalised interpolation error: differences count less where the truth has an edge."""
    slope_y, slope_x = np.gradient(truth, axis=(0, 1))
    return math.sqrt(np.mean((frame - truth) ** 2 / (slope_x**2 + slope_y**2 + 1)))


def mae(frame: Values, truth: Values) -> float:
    return float(np.mean(np.abs(frame - truth)))


METRICS = {"psnr": compute_psnr, "ssim": ssim, "ie": ie, "nie": nie, "mae": mae}
