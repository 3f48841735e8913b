"""Gradient stops that apply in training only, so that `Interpolator.apply` has exact gradients."""

import jax

# Unlike a `ContextVar`, this is part of the cache key of every nested `jit`.
training_mode = jax.make_user_context(default_value=False)


def stop_training_gradient[Tree](tree: Tree) -> Tree:
    """`jax.lax.stop_gradient` under `run_pyramid(training=True)`, and the identity otherwise."""
    return jax.lax.stop_gradient(tree) if training_mode.value else tree
