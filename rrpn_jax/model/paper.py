"""The paper's model as a level function. docs/paper.md lists the choices that it leaves open."""

import bisect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.errors import InputError
from rrpn_jax.limits import check_levels
from rrpn_jax.model import pretrained
from rrpn_jax.model.level import Frames, Level, LevelIndex, State, Time, blend, warp_both
from rrpn_jax.model.refinement import Refinement
from rrpn_jax.model.residual_layer import ResidualLayer, state_features
from rrpn_jax.ops.resample import Size

# Table 2's variants, and whether each sees context and edges.
VARIANTS = {
    "none": (False, False),
    "basic": (False, False),
    "edge": (False, True),
    "context": (True, False),
    "whole": (True, True),
}
# The shorter sides at which a level is added: between 240p, 480p, 720p, 1080p and 4K, in ratio.
DEEPER_FROM = (340, 588, 882, 1528)


class PaperLevel(Level):
    """Section 3.2's RRL and section 3.3's refinement. `configs/paper.py` explains the fields."""

    extractor_width: int = 12
    widths: tuple[int, ...] = (24, 48, 96, 192, 426)
    dilated_width: int = 24
    trained_levels: int = 3
    shared: bool = True
    refinement: str = "whole"
    refinement_width: int = 146
    context: str = "vgg19"
    edges: str = "hed"

    any_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_levels(self.trained_levels)
        choices = {
            "refinement": VARIANTS,
            "context": pretrained.CONTEXTS,
            "edges": pretrained.EDGES,
        }
        for field, names in choices.items():
            if (value := getattr(self, field)) not in names:
                raise InputError(f"model.{field} must be one of {', '.join(names)}, not {value}")
        super().__post_init__()

    def setup(self) -> None:
        self.layers = [
            ResidualLayer(
                self.extractor_width, self.widths, self.dilated_width, self.dtype, self.axis_name
            )
            for _ in range(1 if self.shared else self.trained_levels)
        ]
        if self.is_refined():
            self.refiner = Refinement(self.refinement_width, *self._features(), self.dtype)

    def step(
        self,
        level_index: LevelIndex,
        first: Frames,
        last: Frames,
        t: Time,
        state: State,
        context: None,
    ) -> State:
        """Equations 2-4. The mask's residual goes to its logit, which keeps it in [0, 1]."""
        role = trained_role(level_index, self.trained_levels)
        layer = self.layers[0 if self.shared else role]
        residual = layer(*warp_both(first, last, state), state_features(state, t), role)
        to_first, to_last, mask = jnp.split(residual, (2, 4), axis=-1)
        return State(
            state.flow_to_first + to_first,
            state.flow_to_last + to_last,
            state.mask_logit + mask,
            state.hidden,
        )

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        frame = blend(first, last, t, state)
        return frame + self.refiner(first, last, t, state) if self.is_refined() else frame

    @nn.nowrap
    def default_levels(self, size: Size) -> int:
        return 1 + bisect.bisect(DEEPER_FROM, min(size))

    @nn.nowrap
    def distinct_levels(self) -> int:
        return self.trained_levels

    @nn.nowrap
    def is_refined(self) -> bool:
        return self.refinement != "none"

    @nn.nowrap
    def unrefined(self) -> Self:
        unused = ("refinement_width", "context", "edges")
        return self.clone(refinement="none", **{name: getattr(PaperLevel, name) for name in unused})

    @nn.nowrap
    def load_pretrained(self, files: Mapping[str, str]) -> dict[str, Any]:
        layers = {
            part: pretrained.load(part, network, files[part])
            for part, network in zip(("context", "edges"), self._features(), strict=True)
            if network in pretrained.NETWORKS
        }
        return {"refiner": layers} if layers else {}

    @nn.nowrap
    def _features(self) -> tuple[str | None, str | None]:
        sees_context, sees_edges = VARIANTS[self.refinement]
        return self.context if sees_context else None, self.edges if sees_edges else None


def trained_role(level_index: LevelIndex, trained_levels: int) -> int:
    """The trained level, from 0 at the coarsest, whose inputs are most like this one's.

    Levels are matched from the finest up. In a pyramid that is deeper than the trained one, the
    coarsest level, which starts from no flow, keeps its role, and the extra ones repeat the second.
    """
    if level_index.levels >= trained_levels and level_index.number == level_index.levels - 1:
        return 0
    return max(trained_levels - 1 - level_index.number, min(1, trained_levels - 1))
