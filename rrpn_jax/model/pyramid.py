"""The recurrent residual pyramid: encode, match, scan `step` from coarse to fine, and render."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from rrpn_jax.model.gradients import training_mode
from rrpn_jax.model.level import (
    Flow,
    Frames,
    Level,
    LevelIndex,
    State,
    Time,
    blend,
    compute_occlusion_mask,
    upsample,
)
from rrpn_jax.ops.resample import Size, build_pyramid, downsample_2x, get_size, upsample_2x

Params = dict[str, Any]
# Flax's collections: `params`, and in some models `batch_stats` and `pretrained`.
Variables = dict[str, Any]
# One state per level, finest first, since levels differ in shape; and the mutable collections.
Carry = tuple[tuple[State, ...], Variables]


class LevelOutput(NamedTuple):
    """One level's estimate at its own size. `mask` is the first frame's blend weight."""

    flow_to_first: Flow
    flow_to_last: Flow
    mask: Float[Array, "n h w 1"]
    frame: Frames


class Result(NamedTuple):
    """The frame at time t, unclipped, and each level's estimate from coarsest to finest."""

    frame: Frames
    levels: tuple[LevelOutput, ...]


@jax.jit(static_argnames="level")
def init_variables(level: Level, key: Key[Array, ""]) -> Variables:
    def call_every_method(level: Level, frames: Frames, t: Time) -> Frames:
        features, level_count = level.encode(frames), level.distinct_levels()
        context = level.match(features, features)
        state = level.initial_state(downsample_2x(frames) if level.upsamples_state else frames)
        for index in range(level_count):
            updated = level.step(LevelIndex(index, level_count), frames, frames, t, state, context)
        return level.render(frames, frames, t, updated)

    frames, t = jnp.zeros((1, 16, 16, 3)), jnp.zeros((1, 1, 1, 1))
    return {"params": {}, **level.init(key, frames, t, method=call_every_method)}


@jax.jit(static_argnames=("level", "levels", "scan", "remat", "training", "update_statistics"))
def run_pyramid(
    level: Level,
    variables: Variables,
    first: Frames,
    last: Frames,
    t: Float[ArrayLike, "#n"],
    levels: int,
    *,
    depths: Int[Array, " n"] | None = None,
    scan: bool = True,
    remat: bool = False,
    training: bool = False,
    update_statistics: bool = True,
    key: Key[Array, ""] | None = None,
) -> tuple[Result, Variables]:
    """Estimates the frame at time `t` between `first` (0) and `last` (1), which lie in [0, 1].

    Args:
        levels: The pyramid's depth. Each added level doubles the maximum displacement.
        depths: A smaller depth for each sample, so that one batch trains several depths.
        scan: False runs the steps as a Python loop, which stores more and recomputes less.
        remat: Makes the loop's gradient recompute each level, as the scan's always does.
        training: Enables `stop_training_gradient`. With False, the gradient is exact.
        update_statistics: In training, normalises by the batch and updates the running statistics.
        key: The source of the level's random stream `dropout`.

    Returns:
        The result, and the updated collections. In training, these include the `intermediates`
        that the level stored with `put_variable`, if any.
    """
    size, finest = get_size(first), level.get_finest_halvings(get_size(first))
    time = jnp.broadcast_to(jnp.asarray(t, jnp.float32).reshape(-1, 1, 1, 1), (len(first), 1, 1, 1))
    pyramids = (build_pyramid(frames, finest + levels + 1)[finest:] for frames in (first, last))
    pairs: list[tuple[Frames, Frames]] = list(zip(*pyramids, strict=True))
    active_count = min(levels, level.levels_that_fit(size))

    def call(
        method: str, stream: int, mutable: Variables, *arguments: Any
    ) -> tuple[Any, Variables]:
        rngs = None if key is None else {"dropout": jax.random.fold_in(key, stream)}
        with training_mode(training):
            output, updated = level.apply(
                variables | mutable, *arguments, method=method, mutable=list(mutable), rngs=rngs
            )
        return output, mutable | dict(updated)

    collections: Variables = {"intermediates": {}} if training else {}
    if training and update_statistics and "batch_stats" in variables:
        collections["batch_stats"] = variables["batch_stats"]
    first_features, collections = call("encode", levels, collections, first)
    last_features, collections = call("encode", levels + 1, collections, last)
    context, collections = call("match", levels + 2, collections, first_features, last_features)

    def run_level(index: int, carry: Carry) -> Carry:
        states, collections = carry
        state = initial = level.initial_state(pairs[index][0])
        coarser = level.initial_state(pairs[index + 1][0])
        if index + 1 < levels:
            coarser = states[index + 1]
            state = upsample(coarser, get_size(pairs[index][0]))
        if index < active_count:
            level_index = LevelIndex(index, active_count, 2 ** (finest + index))
            previous = coarser if level.upsamples_state else state
            updated, collections = call(
                "step", index, collections, level_index, *pairs[index], time, previous, context
            )
            state = updated if depths is None else select_states(index < depths, updated, state)
            if index >= level.unconditional_levels:
                state = select_states(_has_motion(state), state, initial)
        return (*states[:index], state, *states[index + 1 :]), collections

    steps = [functools.partial(run_level, index) for index in reversed(range(levels))]
    carry = tuple(level.initial_state(frames) for frames, _ in pairs[:levels]), collections
    if scan and training:
        # A scan's carry has a fixed structure, so it starts with every level's intermediates.
        shapes = jax.eval_shape(functools.partial(_loop, steps, remat=False), carry)[1]
        zeros = jax.tree.map(jnp.zeros_like, shapes["intermediates"])
        carry[1]["intermediates"] = zeros | carry[1]["intermediates"]
    states, collections = _scan(steps, carry) if scan else _loop(steps, carry, remat)

    state = upsample_to_size(states[0], size, finest)
    frame, collections = call("render", levels + 3, collections, first, last, time, state)
    outputs = [
        LevelOutput(*state[:2], compute_occlusion_mask(state, time), blend(*pair, time, state))
        for pair, state in zip(pairs, states, strict=False)
    ]
    updated = {name: collection for name, collection in collections.items() if collection}
    return Result(frame, tuple(reversed(outputs))), updated


def upsample_to_size(state: State, size: Size, halvings: int) -> State:
    """Upsamples the state of the level that is `size` downsampled by 2 ** `halvings`."""
    for exponent in reversed(range(halvings)):
        state = upsample(state, (-(-size[0] // 2**exponent), -(-size[1] // 2**exponent)))
    return state


def upsample_output(output: LevelOutput, size: Size) -> tuple[Flow, Flow, Float[Array, "n h w 1"]]:
    """A level's two flows and its mask, for frames of `size`."""
    if size == get_size(output.mask):
        return output[:3]
    to_first, to_last, mask = upsample_output(output, ((size[0] + 1) // 2, (size[1] + 1) // 2))
    return upsample_2x(2 * to_first, size), upsample_2x(2 * to_last, size), upsample_2x(mask, size)


def select_states(condition: Bool[Array, " n"], if_true: State, if_false: State) -> State:
    select = functools.partial(jnp.where, condition[:, None, None, None])
    return jax.tree.map(select, if_true, if_false)


def _scan(steps: Sequence[Callable[[Carry], Carry]], carry: Carry) -> Carry:
    # Without the checkpoint, a gradient would store every branch's activations at every step.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def run_step(carry: Carry, index: Int[Array, ""]) -> tuple[Carry, None]:
        return jax.lax.switch(index, steps, carry), None

    return jax.lax.scan(run_step, carry, jnp.arange(len(steps)))[0]


def _loop(steps: Sequence[Callable[[Carry], Carry]], carry: Carry, remat: bool) -> Carry:
    for step in steps:
        carry = (jax.checkpoint(step) if remat else step)(carry)
    return carry


def _has_motion(state: State) -> Bool[Array, " n"]:
    return jnp.abs(state.flow_to_last - state.flow_to_first).max(axis=(1, 2, 3)) > 1
