"""The host's part of the input: each step's crops and textures, from a run's files."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rrpn_jax.data.batches import DataSettings
from rrpn_jax.data.clips import sample_triplets, survey_clips
from rrpn_jax.data.prepared import Crops, PreparedSet, stream_crops
from rrpn_jax.data.synthetic.hard_textures import make_hard_textures
from rrpn_jax.data.synthetic.textures import find_photographs, make_textures
from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_file, digest_values
from rrpn_jax.video.input.reader import find_videos

# Independent random streams of one seed.
_TEXTURES, _CROPS, _ORDER = range(3)


class Sources:
    """A run's input files. The output depends only on the seed and the step."""

    def __init__(self, settings: DataSettings, seed: int) -> None:
        self.settings, self._seed = settings, seed
        self._photographs = (
            find_photographs(settings.stills, "data.stills") if settings.scenes_per_batch else []
        )
        self.prepared = _open_prepared(settings) if settings.prepared else None
        needs_clips = settings.real_per_batch and not self.prepared
        self._videos = _find_clips(settings) if needs_clips else []

    @property
    def steps_per_epoch(self) -> float | None:
        if self.prepared is None or not self.settings.real_per_batch:
            return None
        return self.prepared.sizes["train"] / self.settings.real_per_batch

    def fingerprint(self) -> str:
        """A digest of the content, which moving the directories does not change."""
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            files = threads.map(digest_file, self._videos + self._photographs)
            return digest_values([self.prepared and self.prepared.fingerprint, *files])

    def textures[Pool](
        self, steps: range, transfer: Callable[[np.ndarray], Pool]
    ) -> Generator[Pool]:
        """Each step's textures, after `transfer`, which runs once per pool."""
        count, size = self.settings.pool_textures, self.settings.crop
        make_pool = make_hard_textures if self.settings.scene_style == "hard" else make_textures

        def fill_pool(pool_index: int, cancelled: threading.Event) -> Pool:
            rng, cartoons = self._create_rng(_TEXTURES, pool_index), self.settings.cartoon_share
            return transfer(make_pool(self._photographs, count, size, rng, cartoons))

        return self._prefetch_pools(fill_pool, steps)

    def crops(self, steps: range, ranks: Sequence[int]) -> Generator[Crops]:
        """For each step, the `ranks` among its real examples. No other example is read."""
        settings = self.settings
        if self.prepared:
            yield from stream_crops(
                self.prepared.windows("train"), seed=self._seed, steps=steps,
                per_step=settings.real_per_batch, ranks=ranks, crop=settings.crop,
                any_time=settings.any_time, workers=settings.workers, pan_share=settings.pan_share,
            )  # fmt: skip
            return
        # Each rank samples one shard of the pool, so a host decodes only its ranks' shards.
        shard_size = max(settings.pool_triplets // settings.real_per_batch, 1)
        cut = functools.partial(
            sample_triplets, survey_clips(self._videos), shard_size * settings.real_per_batch,
            settings.crop, any_time=settings.any_time, pan_share=settings.pan_share,
            slots=[rank * shard_size + k for rank in ranks for k in range(shard_size)],
        )  # fmt: skip

        def fill_pool(pool_index: int, cancelled: threading.Event) -> Crops:
            return cut(self._create_rng(_CROPS, pool_index), cancelled=cancelled)

        with contextlib.closing(self._prefetch_pools(fill_pool, steps)) as pools:
            for step, (triplets, times) in zip(steps, pools, strict=True):
                offsets = self._create_rng(_ORDER, step).integers(
                    shard_size, size=settings.real_per_batch
                )
                chosen = shard_size * np.arange(len(ranks)) + offsets[list(ranks)]
                yield triplets[chosen], times[chosen]

    def _create_rng(self, stream: int, pool_index: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, pool_index])

    def _prefetch_pools[Pool](
        self, fill_pool: Callable[[int, threading.Event], Pool], steps: range
    ) -> Generator[Pool]:
        """The pool for each step. The next one is filled in the background."""
        period, cancelled = self.settings.pool_steps, threading.Event()
        with ThreadPoolExecutor(1) as background:
            try:
                future = background.submit(fill_pool, steps.start // period, cancelled)
                for step in steps:
                    if step == steps.start or step % period == 0:
                        pool, next_index = future.result(), step // period + 1
                        if next_index * period < steps.stop:
                            future = background.submit(fill_pool, next_index, cancelled)
                    yield pool
            finally:
                cancelled.set()


def _open_prepared(settings: DataSettings) -> PreparedSet:
    if settings.clips:
        raise InputError("data.prepared and data.clips are both set; choose one")
    prepared = PreparedSet(settings.prepared)
    if "train" not in prepared.sizes:
        raise InputError(f"data.prepared: {settings.prepared} has no split train")
    if prepared.short_side < settings.crop:
        raise InputError(
            f"data.crop is {settings.crop}, but the frames in {settings.prepared} have a side of "
            f"{prepared.short_side}; pass --config.data.crop={prepared.short_side} or less"
        )
    return prepared


def _find_clips(settings: DataSettings) -> list[Path]:
    if not (settings.clips and Path(settings.clips).is_dir()):
        raise InputError(
            "real examples need --config.data.prepared=SET, from rrpn prepare, or "
            f"--config.data.clips=DIRECTORY, a directory of videos (it is {settings.clips!r}); "
            "--config.data.real_per_batch=0 trains on scenes alone"
        )
    return find_videos(Path(settings.clips))
