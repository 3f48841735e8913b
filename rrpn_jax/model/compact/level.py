"""The compact RRL: a small U-Net weights computed flow updates, at half resolution and below."""

from typing import ClassVar

import flax.linen as nn

from rrpn_jax.model.compact.search import Search
from rrpn_jax.model.features import update
from rrpn_jax.model.features.difference import compute_motion_gate
from rrpn_jax.model.features.sharpen import compute_sharpening_gain, sharpen_frame
from rrpn_jax.model.level import Frames, Level, LevelIndex, State, Time, blend
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import get_size

# The initial logit against zeroing a pixel's flows.
STATIC_BIAS = 7


class CompactLevel(Level):
    """The level function `compact`.

    Attributes:
        widths: The U-Net's channels at each stage.
        search_widths: The same for the search's U-Net. Empty disables the search.
        straight: Keeps a pixel's two flows multiples of one motion. Otherwise both can acquire a
            common offset, which displaces the frame without raising the matching cost.
        stops_pixels: With a search, lets the U-Net zero any pixel's flows. That can erode a small
            object on a flat background, where zero motion also has a low cost.
    """

    widths: tuple[int, ...] = (48, 80, 112, 160)
    search_widths: tuple[int, ...] = ()
    straight: bool = True
    stops_pixels: bool = False

    finest_halvings: ClassVar[int] = 1
    hidden_channels: ClassVar[int] = 3
    unconditional_levels: ClassVar[int] = 5

    def setup(self) -> None:
        output_count = update.OUTPUT_COUNT
        if self.search_widths:
            self.search = Search(self.search_widths, self.dtype)
            output_count += self.stops_pixels
        self.unet = UNet(self.widths, 4 * output_count, self.dtype)

    def step(
        self,
        level_index: LevelIndex,
        first: Frames,
        last: Frames,
        t: Time,
        state: State,
        context: None,
    ) -> State:
        # The finest level has three quarters of all cells, so it omits the search.
        if self.search_widths and (level_index.number or self.is_initializing()):
            state = self.search(first, last, t, state)
        return self(first, last, t, state)

    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        alignment = update.measure_alignment(first, last, state)
        features = update.compute_alignment_features(alignment, t, state)
        if self.search_widths:
            # Appended last, so that weights without a search can be zero-padded to have one.
            static_features = update.compute_static_features(alignment, first, last)
            features += static_features
        outputs = update.split_pixels(self.unet(features))
        flows = update.update_flows(alignment, outputs, t, self.straight)
        if self.search_widths and self.stops_pixels:
            logit = STATIC_BIAS - 4 * outputs[..., -1, :] - 2 * static_features[1]
            flows *= materialise(nn.sigmoid(logit))[..., None]
        return update.assemble_state(flows, outputs, state, get_size(first))

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        learned_gain = 0.4 * compute_motion_gate(state) * state.hidden[..., 1:]
        gain = compute_sharpening_gain(t, state) + learned_gain
        return sharpen_frame(blend(first, last, t, state), gain)
