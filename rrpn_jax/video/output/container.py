"""Opens the output container and its video track as an `EncodingPlan` specifies."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from av.container import OutputContainer

from rrpn_jax.video.output.plan import EncodingPlan
from rrpn_jax.video.output.writer import VideoTrack, create_video


@contextlib.contextmanager
def open_output(
    target: Path,
    plan: EncodingPlan,
    rate: Fraction,
    time_base: Fraction,
    options: dict[str, str],
    overwrite: bool,
) -> Iterator[tuple[OutputContainer, VideoTrack]]:
    """`options` are muxer options. The caller must call the track's `finish`."""
    with create_video(target, options, plan.aspect, overwrite) as output:
        plan.log_losses()
        track = VideoTrack(output, plan.encoding, plan.template, rate, time_base)
        track.stream.set_display_matrix(plan.matrix)
        track.stream.codec_context.sample_aspect_ratio = plan.aspect
        yield output, track
