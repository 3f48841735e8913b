"""Frame selection that is common to the triplet samplers of clips and of prepared sets."""

from collections.abc import Iterable

import numpy as np


def filter_gaps(gaps: Iterable[int], any_time: bool) -> list[int]:
    """Without `any_time`, only even gaps are valid: they have a frame at t = 0.5."""
    return [gap for gap in gaps if any_time or gap % 2 == 0]


def draw_middle_offset(gap: int, any_time: bool, rng: np.random.Generator) -> int:
    """The middle frame's index relative to the first frame, in the range [1, `gap`)."""
    return int(rng.integers(1, gap)) if any_time else gap // 2
