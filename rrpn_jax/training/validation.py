"""Scores and a sample image during training."""

import jax
import numpy as np
from ml_collections import ConfigDict

from rrpn_jax.configs import base
from rrpn_jax.data.example import Example
from rrpn_jax.data.prepared import is_prepared
from rrpn_jax.data.sources import Sources
from rrpn_jax.evaluation.metrics import METRICS
from rrpn_jax.evaluation.perceptual import PERCEPTUAL_METRICS, load_perceptual_metric
from rrpn_jax.evaluation.scores import score_triplets
from rrpn_jax.evaluation.triplets import Selection, count_triplets, read_triplets
from rrpn_jax.flow.colour import colourise_flow
from rrpn_jax.image.frame import Frame
from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.training.distributed import processes


class Validation:
    """Each process scores its own subset of the samples, on its own devices."""

    def __init__(self, config: ConfigDict, sources: Sources) -> None:
        split = config.validation.split or None
        is_requested = split or config.validation.every != base.get_config().validation.every
        has_split = sources.prepared and "validation" in sources.prepared.sizes
        default_source = config.data.prepared if has_split or is_requested else ""
        self._source = config.validation.data or default_source
        # The default split of `read_triplets` is "test", which must not select a checkpoint.
        if self._source and is_prepared(self._source):
            split = split or "validation"
        self._selection = Selection(split=split)
        self._every = config.validation.every if self._source else 0
        # Counting reports an invalid path before training starts.
        total = count_triplets(self._source, self._selection) if self._every else 0
        count = min(total, config.validation.samples)
        chosen = [number * total // count for number in range(count)]
        self._indices = frozenset(chosen[jax.process_index() :: jax.process_count()])
        self._perceptual_files: dict[str, str] = {}
        if self._every and (metric := config.validation.metric) in PERCEPTUAL_METRICS:
            file = config.pretrained.perceptual if metric == "lpips" else ""
            # The load is cached, and reports an invalid file before training starts.
            load_perceptual_metric(metric, file)
            self._perceptual_files[metric] = file

    def is_due(self, step: int, last_step: int) -> bool:
        return bool(self._every) and (step % self._every == 0 or step == last_step)

    def score(self, model: Interpolator) -> dict[str, float]:
        """Every process must call this."""
        triplets = read_triplets(self._source, self._selection, only=self._indices)
        samples = score_triplets(model, triplets, perceptual_files=self._perceptual_files)
        names = *METRICS, *self._perceptual_files
        rows = [[1, *(sample[name] for name in names)] for sample in samples]
        count, *sums = processes.sum_over_all(np.reshape(rows, (-1, 1 + len(names))).sum(axis=0))
        means = {name: float(total / count) for name, total in zip(names, sums, strict=True)}
        return {f"validation/{name}": v for name, v in (means | {"samples": int(count)}).items()}


def render_sample(model: Interpolator, examples: Example, levels: int) -> Frame:
    """One training example: its inputs overlaid, the result, the truth, the flow and the mask."""
    local = jax.device_get([field.addressable_data(0) for field in examples[:4]])
    first, middle, last, t = (field[:1] for field in local)
    result = jax.device_get(model.apply(model.params, first, last, t, levels))
    finest, scale = result.levels[-1], 2 ** model.level.get_finest_halvings(result.frame.shape[1:3])
    fields = [colourise_flow(finest.flow_to_last[0]) / 255, finest.mask[0].repeat(3, axis=-1)]
    enlarged = [field.repeat(scale, 0).repeat(scale, 1) for field in fields]
    panels = [(first[0] + last[0]) / 2, result.frame[0], middle[0], *enlarged]
    image = np.hstack([panel[: len(first[0]), : len(first[0])] for panel in panels])
    return np.round(255 * np.nan_to_num(image).clip(0, 1)).astype(np.uint8)
