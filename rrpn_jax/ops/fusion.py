"""Control over what XLA recomputes."""

import jax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array


@jax.custom_jvp
@jax.jit
def materialise(array: Array) -> Array:
    """The identity, but on a CPU `array` is computed once and stored in a buffer.

    XLA otherwise recomputes a cheap producer at every tap of a stencil or gather that reads it,
    and the cost multiplies along a chain of them. A layout constraint prevents that fusion.
    """
    row_major = Layout(tuple(range(array.ndim)))
    return jax.lax.platform_dependent(
        array, cpu=lambda array: with_layout_constraint(array, row_major), default=lambda a: a
    )


materialise.defjvp(lambda primals, tangents: (materialise(*primals), *tangents))
