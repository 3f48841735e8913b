"""Models that compile quickly: the example's level function, and a miniature of the paper's."""

from pathlib import Path

import jax
import numpy as np

from rrpn_jax.model.pyramid import init_variables

EXAMPLES = Path(__file__).parents[1] / "examples"
PLUGIN, CONFIG = EXAMPLES / "tiny_level.py", str(EXAMPLES / "tiny_config.py")
PAPER_FIELDS = {
    "extractor_width": 2, "widths": (4,), "dilated_width": 2, "refinement_width": 4,
    "context": "vgg16", "edges": "gradient",
}  # fmt: skip
PAPER_OVERRIDES = {f"model.{key}": str(value) for key, value in PAPER_FIELDS.items()}


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def shapes_of(level):
    return jax.eval_shape(lambda: init_variables(level, jax.random.key(0)))


def random_variables(level, scale=0.1):
    """Unlike a fresh model's, these have no zero layer to hide a mistake behind."""
    rng = np.random.default_rng(0)

    def draw(path, like):
        around = path[-1].key in ("var", "scale")
        return np.float32(around + rng.normal(0, scale, like.shape))

    return jax.tree.map_with_path(draw, shapes_of(level))
