"""The model of `fast` and `best`: a search over local and global candidates at every level."""

import dataclasses
from typing import ClassVar, Self

import flax.linen as nn
import jax
from jaxtyping import Array, Bool

from rrpn_jax.limits import MAX_PIXELS, check_integer
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, Level, LevelIndex, State, Time
from rrpn_jax.model.matching import phase_correlation
from rrpn_jax.model.matching.geometry import count_halvings
from rrpn_jax.model.matching.layer import Layer, upsample_motion
from rrpn_jax.model.matching.matcher import (
    MAX_MATCH_CELLS,
    Descriptors,
    Matcher,
    Matches,
    find_matches,
)
from rrpn_jax.model.matching.phase_correlation import Spectrum, Translations
from rrpn_jax.model.matching.projection import project_matches
from rrpn_jax.model.matching.render import Refiner, render_frame
from rrpn_jax.model.matching.search import Search
from rrpn_jax.model.pyramid import select_states
from rrpn_jax.ops.resample import Size, build_pyramid, downsample_2x, get_size

# In training, the probability of dropping a sample's matches at a level, by the number of that
# level's cells per matcher cell. The finest levels of a large frame have no matches.
MATCH_DROPOUT = {1: 0.08, 2: 0.3}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Features:
    half_resolution: Frames
    descriptors: Descriptors
    spectrum: Spectrum
    size: Size = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Context:
    """`translations` are in frame pixels. A matcher cell spans `match_stride` frame pixels."""

    matches: Matches
    translations: Translations
    frames_differ: Bool[Array, " n"]
    match_stride: int = dataclasses.field(metadata={"static": True})


class MatchingLevel(Level):
    """The level function `matching`.

    Attributes:
        widths: The channels of the layer's U-Net at each stage.
        search_widths: The same for the search.
        refiner_widths: The same for the refiner. Empty disables the refiner.
        max_level_pixels: The finest level is the largest that has at most this many pixels,
            and at most half the frame's resolution.
        max_halvings: Takes precedence over `max_level_pixels`: the finest level has at least
            1 / 2 ** max_halvings of the frame's resolution.
    """

    widths: tuple[int, ...] = (48, 80, 112, 160)
    search_widths: tuple[int, ...] = (48, 64, 96)
    refiner_widths: tuple[int, ...] = (32, 48, 64)
    max_level_pixels: int = 100_000
    max_halvings: int = 2

    hidden_channels: ClassVar[int] = 3
    smallest_side: ClassVar[int] = 6
    upsamples_state: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_integer("model.max_level_pixels", self.max_level_pixels, 1, MAX_PIXELS)
        check_integer("model.max_halvings", self.max_halvings, 1, 4)
        super().__post_init__()

    def setup(self) -> None:
        self.matcher = Matcher(self.dtype)
        self.search = Search(self.search_widths, self.dtype)
        self.layer = Layer(self.widths, self.dtype)
        if self.is_refined():
            self.refiner = Refiner(self.refiner_widths, self.dtype)

    def encode(self, frames: Frames) -> Features:
        match_halvings, fft_halvings = _count_feature_halvings(get_size(frames))
        pyramid = build_pyramid(frames, max(match_halvings, fft_halvings) + 1)
        spectrum = phase_correlation.compute_spectrum(pyramid[fft_halvings])
        return Features(
            pyramid[1], self.matcher(pyramid[match_halvings - 2]), spectrum, get_size(frames)
        )

    def match(self, first: Features, last: Features) -> Context:
        height, width = first.size
        match_halvings, fft_halvings = _count_feature_halvings((height, width))
        correlation = first.descriptors, last.descriptors, self.matcher.get_scale()
        self._record("correlation", correlation)
        fft_size = -(-height // 2**fft_halvings), -(-width // 2**fft_halvings)
        motion, score = phase_correlation.find_translations(first.spectrum, last.spectrum, fft_size)
        return Context(
            find_matches(*correlation),
            Translations(2**fft_halvings * motion, score),
            (first.half_resolution != last.half_resolution).any(axis=(1, 2, 3)),
            2**match_halvings,
        )

    def step(
        self,
        level_index: LevelIndex,
        first: Frames,
        last: Frames,
        t: Time,
        state: State,
        context: Context,
    ) -> State:
        """The search runs on cells of 2x2 pixels, which is the resolution of `state`."""
        cells, cell_stride = (downsample_2x(first), downsample_2x(last)), 2 * level_index.stride
        matches = self._resample_matches(context, cell_stride, get_size(cells[0]))
        current = stop_training_gradient(state.flow_to_last - state.flow_to_first)
        proposals = project_matches(matches, *cells, t, current)
        translations = context.translations._replace(
            motion=context.translations.motion / cell_stride
        )
        selection = self.search(*cells, t, state, proposals, translations)
        state = upsample_motion(selection.motion, state, t, get_size(first))
        state = self.layer(first, last, t, state, proposals)
        self._record(f"level_{level_index.number}", (state, selection))
        # Every candidate has zero cost in a flat region, so equal frames need an explicit reset.
        return select_states(context.frames_differ, state, self.initial_state(first))

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        return (self.refiner if self.is_refined() else render_frame)(first, last, t, state)

    @nn.nowrap
    def get_finest_halvings(self, size: Size) -> int:
        return min(count_halvings(size, self.max_level_pixels, 1), self.max_halvings)

    @nn.nowrap
    def is_refined(self) -> bool:
        return bool(self.refiner_widths)

    @nn.nowrap
    def unrefined(self) -> Self:
        return self.clone(refiner_widths=())

    def _resample_matches(self, context: Context, cell_stride: int, size: Size) -> Matches | None:
        """The matches on this level's cells, if those are the matcher's cells or half as wide."""
        scale = context.match_stride // cell_stride
        if scale not in MATCH_DROPOUT:
            return None
        motion, confidence = (
            field.repeat(scale, 2).repeat(scale, 3)[:, :, : size[0], : size[1]]
            for field in context.matches
        )
        if self.has_rng("dropout"):
            shape = confidence.shape[1], 1, 1, 1
            confidence *= jax.random.uniform(self.make_rng("dropout"), shape) > MATCH_DROPOUT[scale]
        return Matches(scale * motion, confidence)

    def _record(self, name: str, value: object) -> None:
        """Passes `value` to the training loss."""
        if self.is_mutable_collection("intermediates"):
            self.put_variable("intermediates", name, value)


def _count_feature_halvings(size: Size) -> tuple[int, int]:
    """The halvings from the frame to the matcher's cells, and to the Fourier transform's input."""
    fft_halvings = count_halvings(size, phase_correlation.MAX_FFT_PIXELS, 1)
    return count_halvings(size, MAX_MATCH_CELLS, 3), fft_halvings
