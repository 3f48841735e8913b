"""A config bound to the devices: its state's layout, its first state and its compiled step."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from rrpn_jax.data.batches import DataSettings
from rrpn_jax.data.example import Example
from rrpn_jax.errors import InputError
from rrpn_jax.evaluation.backbones import VGG_LAYER_INDICES, VGG_WIDTHS, Vgg
from rrpn_jax.evaluation.perceptual import LpipsWeights, load_lpips
from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.interpolator import Interpolator, load
from rrpn_jax.model.level import Level
from rrpn_jax.model.matching.level import MatchingLevel
from rrpn_jax.model.pyramid import Variables, init_variables
from rrpn_jax.model.registry import build_level
from rrpn_jax.ops.convolve import get_compiler_options
from rrpn_jax.training.config import check_config
from rrpn_jax.training.distributed import sharding
from rrpn_jax.training.optimiser import make_optimiser
from rrpn_jax.training.schedule import Stage, plan_stages
from rrpn_jax.training.step import Batch, Metrics, StepSettings, TrainState, train_step

log = logging.getLogger(__name__)

# No atomic additions, and no choice of kernels by autotuning.
DETERMINISTIC_OPTIONS = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}


class Trainer:
    def __init__(self, config: ConfigDict) -> None:
        check_config(config)
        self.config = config
        self.level = build_level(config.model.to_dict())
        _check_depth(config, self.level)
        self.data = DataSettings(**config.data, any_time=self.level.any_time)
        self.mesh = sharding.make_mesh(config)
        self.settings = StepSettings.from_config(config, self.level)
        if config.mesh.shards > 1:
            self.settings = dataclasses.replace(
                self.settings, gather_sharding=sharding.replicated(self.mesh)
            )
        variables = jax.eval_shape(lambda: init_variables(self.level, jax.random.key(0)))
        shapes = jax.eval_shape(self._create_state, variables)
        self.shardings = sharding.split_state(self.mesh, shapes)
        self.abstract_state: TrainState = jax.tree.map(
            lambda like, target: jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=target),
            shapes,
            self.shardings,
        )

    def stages(self, steps_per_epoch: float | None) -> list[Stage]:
        return plan_stages(self.config, self.level.is_refined(), steps_per_epoch)

    def first_state(self) -> TrainState:
        """Random weights or those of `config.init`, and the fixed layers that the model names."""
        given = self._load_initial_variables() if self.config.init else {}
        pretrained = given.get("pretrained") or self.level.load_pretrained(self.config.pretrained)
        fresh = init_variables(self.level, jax.random.key(self.config.seed))
        variables = _merge_variables(given, fresh)
        if "pretrained" in variables:
            variables["pretrained"] = pretrained
        return sharding.spread(jax.jit(self._create_state)(variables), self.shardings)

    def with_fresh_optimiser(self, state: TrainState) -> TrainState:
        init = jax.jit(
            make_optimiser(self.settings.optimiser).init, out_shardings=self.shardings.optimiser
        )
        return state._replace(optimiser=init(state.params))

    def step_for(self, part: str) -> Callable[..., tuple[TrainState, Metrics]]:
        """`train_step` without `settings` and `lpips_weights`. The state's buffers are donated."""
        jitted, settings = self._jit_step(), dataclasses.replace(self.settings, part=part)
        lpips_weights = self._lpips_weights

        def step(*arguments: Any) -> tuple[TrainState, Metrics]:
            with jax.set_mesh(self.mesh):
                return jitted(settings, *arguments, lpips_weights)

        return step

    def trace_step(self, part: str, **changes: Any) -> jax.stages.Traced:
        """The step on arrays that hold no data, with any `changes` to its settings."""
        size, crop = self.data.batch_size, self.data.crop

        def rows(*shape: int, dtype: Any = jnp.float32) -> Any:
            return jax.ShapeDtypeStruct(
                (size, *shape), dtype, sharding=sharding.by_sample(self.mesh)
            )

        frames = rows(crop, crop, 3)
        examples = Example(frames, frames, frames, rows(), rows(crop, crop, 2), rows(dtype=bool))
        if self.data.scene_style == "hard":
            examples = examples._replace(end_motions=rows(2, crop, crop, 2))
        settings = dataclasses.replace(self.settings, part=part, **changes)
        batch = Batch(examples, rows(dtype=jnp.int32), rows(dtype=jnp.uint32))
        lpips_weights = _make_abstract_lpips(self.mesh) if settings.loss.uses_lpips else None
        with jax.set_mesh(self.mesh):
            return self._jit_step().trace(
                settings, self.abstract_state, batch, 0, 0.0, lpips_weights
            )

    def model(self, state: TrainState) -> Interpolator:
        """The weights to use, on the host. Every process must call this."""
        weights = sharding.collect(self.mesh, (state.average or state.params, state.buffers))
        return Interpolator(self.level, *weights)

    @functools.cached_property
    def _lpips_weights(self) -> LpipsWeights | None:
        if not self.settings.loss.uses_lpips:
            return None
        replicate = functools.partial(sharding.spread, shardings=sharding.replicated(self.mesh))
        return jax.tree.map(replicate, load_lpips(self.config.pretrained.perceptual))

    def _jit_step(self) -> Any:
        options = get_compiler_options(self.mesh.local_devices[0].platform)
        return jax.jit(
            train_step,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(self.shardings, sharding.replicated(self.mesh)),
            compiler_options=options | (DETERMINISTIC_OPTIONS if self.config.deterministic else {}),
        )

    def _create_state(self, variables: Variables) -> TrainState:
        params = variables["params"]
        buffers = {name: value for name, value in variables.items() if name != "params"}
        optimiser = make_optimiser(self.settings.optimiser).init(params)
        return TrainState(params, optimiser, buffers, params if self.config.average_decay else None)

    def _load_initial_variables(self) -> Variables:
        model = load(self.config.init)
        if _can_initialise(model.level, self.level):
            return model.variables
        if not _can_initialise(model.level.unrefined(), self.level.unrefined()):
            raise InputError(
                f"config.init: {self.config.init} has another architecture than config.model"
            )
        log.info("%s is refined differently, so only its pyramid is taken", self.config.init)
        return {
            name: {part: value for part, value in collection.items() if part != "refiner"}
            for name, collection in model.variables.items()
        }


def _make_abstract_lpips(mesh: Mesh) -> LpipsWeights:
    """The shapes of `load_lpips()`, which read no file."""
    array: Any = functools.partial(
        jax.ShapeDtypeStruct, dtype=jnp.float32, sharding=sharding.replicated(mesh)
    )
    vgg: Vgg = []
    for indices, (previous, width) in zip(
        VGG_LAYER_INDICES, itertools.pairwise((3, *VGG_WIDTHS)), strict=True
    ):
        input_widths = [previous] + [width] * (len(indices) - 1)
        vgg.append([(array((3, 3, inputs, width)), array((width,))) for inputs in input_widths])
    return LpipsWeights(vgg, [array((width,)) for width in VGG_WIDTHS])


def _can_initialise(source: Level, target: Level) -> bool:
    """Whether the variables of `source`, truncated or zero-padded, are valid for `target`."""
    if isinstance(source, CompactLevel) and isinstance(target, CompactLevel):
        # The search and `stops_pixels` only append channels, and `straight` changes no shape.
        search_widths = source.search_widths and target.search_widths
        target = target.clone(
            search_widths=search_widths, straight=source.straight, stops_pixels=source.stops_pixels
        )
    if isinstance(source, MatchingLevel) and isinstance(target, MatchingLevel):
        # These two only select the finest level.
        target = target.clone(
            max_level_pixels=source.max_level_pixels, max_halvings=source.max_halvings
        )
    return source == target


def _merge_variables(given: Any, fresh: Any) -> Any:
    """`fresh`, with each array replaced by that of `given`, truncated or zero-padded."""
    if isinstance(fresh, dict):
        return fresh | {
            name: _merge_variables(given[name], fresh[name]) for name in fresh if name in given
        }
    given = given[tuple(map(slice, fresh.shape))]
    padding = [(0, new - old) for old, new in zip(given.shape, fresh.shape, strict=True)]
    return np.pad(given, padding) if padding else given


def _check_depth(config: ConfigDict, level: Level) -> None:
    needed, crop = level.distinct_levels(), config.data.crop
    if config.levels < needed:
        raise InputError(f"config.levels is {config.levels}, but the model has {needed} to train")
    if level.levels_that_fit((crop, crop)) < needed:
        raise InputError(
            f"config.data.crop: {crop} pixels is too small for {needed} level(s) to run"
        )
