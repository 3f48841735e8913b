"""The optimisers. The learning rate is an input of the step, so no schedule is compiled in."""

import dataclasses
from typing import Self

import jax
import optax
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict


@dataclasses.dataclass(frozen=True)
class OptimiserSettings:
    name: str
    weight_decay: float
    max_gradient_norm: float

    @classmethod
    def from_config(cls, config: ConfigDict) -> Self:
        return cls(*(config.optimiser[field.name] for field in dataclasses.fields(cls)))


def make_optimiser(
    settings: OptimiserSettings, learning_rate: Float[ArrayLike, ""] = 0.0
) -> optax.GradientTransformation:
    clip = settings.max_gradient_norm
    if settings.name == "adam":
        update = optax.adamw(learning_rate, b1=0.9, b2=0.999, weight_decay=settings.weight_decay)
    else:
        update = optax.contrib.muon(
            # A function, because stored checkpoints hold a schedule's count.
            lambda count: learning_rate,
            weight_decay=settings.weight_decay,
            muon_weight_dimension_numbers=lambda params: jax.tree.map(_as_matrix, params),
            # Adam's usual update size, so that one rate serves both.
            consistent_rms=0.2,
        )
    return optax.chain(optax.clip_by_global_norm(clip) if clip else optax.identity(), update)


def _as_matrix(array: Array) -> optax.contrib.MuonDimensionNumbers | None:
    inputs = tuple(range(array.ndim - 1))
    return optax.contrib.MuonDimensionNumbers(inputs, array.ndim - 1) if inputs else None
