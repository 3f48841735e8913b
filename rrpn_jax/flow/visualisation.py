"""Flow visualisations, and the output directory of a pair's flows and occlusion masks."""

from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import UInt8

from rrpn_jax.files import write_bytes
from rrpn_jax.flow.colour import colourise_flow
from rrpn_jax.flow.formats import FlowField, write_flow

if TYPE_CHECKING:
    from rrpn_jax.flow.consistency import Flows


def write_flow_image(
    path: Path, flow: FlowField, full_length: float | None, overwrite: bool = True
) -> None:
    _write_png(path, colourise_flow(flow, full_length)[..., ::-1], overwrite)


def write_flows(
    directory: Path, name: str, flows: Flows[np.ndarray], suffix: str, full_length: float | None
) -> None:
    """Writes one file called `name` in each of six subdirectories."""

    def prepare_path(subdirectory: str, suffix: str = ".png") -> Path:
        (directory / subdirectory).mkdir(exist_ok=True)
        return directory / subdirectory / f"{name}{suffix}"

    for direction, flow, occluded in zip(
        ("forward", "backward"), flows[:2], flows[2:], strict=True
    ):
        write_flow(prepare_path(direction, suffix), flow)
        write_flow_image(prepare_path(f"{direction}_colour"), flow, full_length)
        _write_png(prepare_path(f"{direction}_occlusions"), np.uint8(255) * occluded)


def _write_png(path: Path, bgr: UInt8[np.ndarray, "h w *channels"], overwrite: bool = True) -> None:
    write_bytes(path, cv2.imencode(".png", bgr)[1].tobytes(), overwrite)
