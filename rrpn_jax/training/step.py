"""One step of training, as a pure function for `jit` or `pmap`."""

import dataclasses
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, ArrayLike, Float, Int, UInt32
from ml_collections import ConfigDict

from rrpn_jax.data.example import Example
from rrpn_jax.evaluation.perceptual import LpipsWeights
from rrpn_jax.model.level import Level
from rrpn_jax.model.pyramid import Params, Variables, run_pyramid
from rrpn_jax.training.config import get_batch_size
from rrpn_jax.training.flow_losses import census_loss, consistency_loss
from rrpn_jax.training.losses import LossSettings, total_loss
from rrpn_jax.training.matching_losses import compute_matching_loss
from rrpn_jax.training.optimiser import OptimiserSettings, make_optimiser
from rrpn_jax.training.schedule import JOINT, PYRAMID, REFINEMENT

Metrics = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    """`average` is the parameters' moving average, or None if the config keeps none."""

    params: Params
    optimiser: optax.OptState
    buffers: Variables
    average: Params | None


class Batch(NamedTuple):
    """`seeds` has each row's seed for the random draws of the matching loss, which requires it."""

    examples: Example
    depths: Int[Array, " n"]
    seeds: UInt32[Array, " n"] | None = None


@dataclasses.dataclass(frozen=True)
class StepSettings:
    """All that a compiled step depends on. Under `pmap`, `level.axis_name` names the axis.

    Attributes:
        part: The trainable parameters: the pyramid, the refinement, or both.
        gather_sharding: The sharding to which sharded parameters are gathered before use.
    """

    level: Level
    levels: int
    scan: bool
    remat: bool
    matmul_precision: str
    microbatches: int
    average_decay: float
    loss: LossSettings
    optimiser: OptimiserSettings
    part: str = JOINT
    gather_sharding: NamedSharding | None = None

    @classmethod
    def from_config(cls, config: ConfigDict, level: Level) -> Self:
        size = get_batch_size(config)
        default_dtype = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        return cls(
            level=level.clone(dtype=default_dtype if config.dtype == "auto" else config.dtype),
            levels=config.levels,
            scan=config.scan,
            remat=config.remat,
            matmul_precision=config.matmul_precision,
            microbatches=size // (config.microbatch or size),
            average_decay=config.average_decay,
            loss=LossSettings(**config.loss),
            optimiser=OptimiserSettings.from_config(config),
        )


def train_step(
    settings: StepSettings,
    state: TrainState,
    batch: Batch,
    number: Int[ArrayLike, ""],
    learning_rate: Float[ArrayLike, ""],
    lpips_weights: LpipsWeights | None = None,
) -> tuple[TrainState, Metrics]:
    """Step `number`, from 0. If anything in it is not finite, the state stays as it was."""
    with jax.default_matmul_precision(settings.matmul_precision):
        trained_gradients, buffers, metrics = compute_gradients(
            settings, state.params, state.buffers, batch, lpips_weights
        )
        gradients = optax.tree.zeros_like(state.params) | trained_gradients
        optimiser = make_optimiser(settings.optimiser, learning_rate)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.params)
    updated = optax.apply_updates(state.params, updates)
    params = state.params | {name: updated[name] for name in trained_gradients}
    # The average decays faster in early steps, to discard the random initialisation.
    update_weight = jnp.maximum(1 - settings.average_decay, 9 / (10 + number))
    average = state.average and optax.incremental_update(params, state.average, update_weight)

    proposed = TrainState(params, optimiser_state, buffers, average)
    metrics["gradient_norm"] = optax.tree.norm(trained_gradients)
    checked = jax.tree.leaves((metrics, params, buffers))
    finite = jnp.stack([jnp.isfinite(array).all() for array in checked]).all()
    return optax.tree.where(finite, proposed, state), metrics | {"skipped": ~finite}


def compute_gradients(
    settings: StepSettings,
    params: Params,
    buffers: Variables,
    batch: Batch,
    lpips_weights: LpipsWeights | None = None,
) -> tuple[Params, Variables, Metrics]:
    """The mean gradient of the parameters that learn, the new buffers and the mean metrics."""
    if settings.gather_sharding:
        params = jax.lax.with_sharding_constraint(params, settings.gather_sharding)
    learning = {name: value for name, value in params.items() if _is_trainable(settings.part, name)}
    gradient = jax.grad(functools.partial(_loss, settings, lpips_weights), has_aux=True)
    count = settings.microbatches

    def accumulate(
        carry: tuple[Params, Variables], microbatch: Batch
    ) -> tuple[tuple[Params, Variables], Metrics]:
        total, buffers = carry
        gradients, (buffers, metrics) = gradient(learning, params, buffers, microbatch)
        return (optax.tree.add_scale(total, 1 / count, gradients), buffers), metrics

    if count == 1:
        gradients, (buffers, metrics) = gradient(learning, params, buffers, batch)
    else:
        # Every `count`-th row, so that a microbatch is the same on any mesh, and spans all of it.
        split = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
        start = optax.tree.zeros_like(learning), buffers
        (gradients, buffers), each = jax.lax.scan(accumulate, start, split)
        metrics = jax.tree.map(jnp.mean, each)
    if settings.level.axis_name:
        gradients, metrics = jax.lax.pmean((gradients, metrics), settings.level.axis_name)
    return gradients, buffers, metrics


def _is_trainable(part: str, name: str) -> bool:
    return part == JOINT or (part == REFINEMENT) == (name == "refiner")


def _loss(
    settings: StepSettings,
    lpips_weights: LpipsWeights | None,
    learning: Params,
    params: Params,
    buffers: Variables,
    batch: Batch,
) -> tuple[Float[Array, ""], tuple[Variables, Metrics]]:
    level = settings.level.unrefined() if settings.part == PYRAMID else settings.level
    examples, variables = batch.examples, {"params": params | learning, **buffers}
    is_matching = settings.loss.name == "matching"
    run = functools.partial(
        run_pyramid, level.unrefined() if is_matching else level, variables, levels=settings.levels,
        depths=batch.depths, scan=settings.scan, remat=settings.remat,
        training=True, update_statistics=settings.part != REFINEMENT,
    )  # fmt: skip
    terms: Metrics = {}
    if is_matching:
        if batch.seeds is None:
            raise ValueError("batch.seeds is None, but loss.name is matching")
        loss, result, terms = compute_matching_loss(
            settings.loss, level, variables, run, examples, batch.depths, batch.seeds, lpips_weights
        )
    else:
        result, collections = run(examples.first, examples.last, examples.t)
        buffers = {name: collections.get(name, value) for name, value in buffers.items()}
        refined = level.is_refined()
        loss = total_loss(settings.loss, result, examples, settings.part != REFINEMENT, refined)
    if weight := settings.loss.census_weight:
        loss += weight * census_loss(result.frame, examples.middle)
    if (weight := settings.loss.consistency_weight) and settings.part != REFINEMENT:
        swapped, _ = run(examples.last, examples.first, 1 - examples.t)
        loss += weight * consistency_loss(result.levels[-1], swapped.levels[-1])
    squared_error = optax.losses.squared_error(result.frame, examples.middle).mean(axis=(1, 2, 3))
    psnr = -10 * jnp.log10(squared_error + 1e-6).mean()
    metrics = {f"loss/{name}": term for name, term in terms.items()}
    return loss, (buffers, metrics | {"loss": loss, "psnr": psnr})
