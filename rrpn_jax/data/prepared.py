"""Reading a prepared set, a record at a time."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, UInt8

from rrpn_jax.data.pans import crop_pan_window, draw_pan
from rrpn_jax.data.sampling import draw_middle_offset, filter_gaps
from rrpn_jax.errors import InputError
from rrpn_jax.image.files import decode_image
from rrpn_jax.image.frame import Frame

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
INFO_FILE = "dataset_info.json"

# The frames, and each middle frame's time.
Crops = tuple[UInt8[np.ndarray, "n 3 crop crop 3"], Float[np.ndarray, " n"]]


def frame_keys(window: int) -> list[str]:
    return [f"frame_{number}" for number in range(window)]


def is_prepared(directory: str | Path) -> bool:
    return (epath.Path(directory) / INFO_FILE).exists()


class PreparedSet:
    """A directory that `rrpn prepare` wrote."""

    def __init__(self, directory: str | Path) -> None:
        import tensorflow_datasets as tfds

        self.path = epath.Path(directory)
        if not is_prepared(directory):
            raise InputError(f"{directory}: not a prepared set; make one with rrpn prepare")
        try:
            metadata = json.loads((self.path / "metadata.json").read_bytes())
            if metadata["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{directory}: its format is newer than this release; upgrade rrpn-jax"
                )
            self.fingerprint: str = metadata["fingerprint"]
            self.short_side: int = metadata["short_side"]
            # Sets from 0.5.0 have one size, and lack this key.
            self._train_short_sides = metadata.get("train_short_sides", [])
            self.window: int = metadata["window"]
            self._builder = tfds.builder_from_directory(self.path)
        except (FileNotFoundError, LookupError, json.JSONDecodeError) as error:
            raise InputError(
                f"{directory}: not a set from rrpn prepare, or a damaged one"
            ) from error
        self.sizes: dict[str, int] = {
            str(name): split.num_examples for name, split in self._builder.info.splits.items()
        }

    def windows(self, split: str) -> Windows:
        import tensorflow_datasets as tfds

        if split not in self.sizes:
            raise InputError(f"{self.path}: has no split {split}, only {', '.join(self.sizes)}")
        keys = frame_keys(self.window)
        encoded = {key: tfds.decode.SkipDecoding() for key in keys}
        records = self._builder.as_data_source(split, decoders=encoded)
        runs = self._train_short_sides if split == "train" else []
        return Windows(self.path, records, keys, [side for side, n in runs for _ in range(n)])


class Windows:
    """One split's records: a name, and frames that are decoded on demand."""

    def __init__(
        self, directory: epath.Path, records: Any, keys: list[str], short_sides: list[int]
    ) -> None:
        self._directory, self._records, self._keys = directory, records, keys
        self._short_sides = short_sides

    def find_indices(self, crop: int) -> Sequence[int]:
        """The indices of the records that are large enough for a square of `crop` pixels."""
        if not self._short_sides:
            return range(len(self))
        return [index for index, side in enumerate(self._short_sides) if side >= crop]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[str, Sequence[bytes]]:
        try:
            record = self._records[index]
        except RuntimeError as error:
            raise InputError(f"{self._directory}: record {index} is missing or damaged") from error
        return record["name"].decode(), [record[key] for key in self._keys]


def stream_crops(
    windows: Windows,
    *,
    seed: int,
    steps: range,
    per_step: int,
    ranks: Sequence[int],
    crop: int,
    any_time: bool,
    workers: int,
    pan_share: float = 0.0,
) -> Iterator[Crops]:
    """For each step, the `ranks` among its `per_step` crops.

    A crop is a function of the seed and its position in the infinite sequence of shuffled epochs.
    """
    import grain

    indices = windows.find_indices(crop)
    if skipped_count := len(windows) - len(indices):
        log.warning(
            "skipped %d of %d windows smaller than data.crop=%d", skipped_count, len(windows), crop
        )

    def sample_triplet(index: int, rng: np.random.Generator) -> tuple[Frame, float]:
        name, frames = windows[index]
        gap = int(rng.choice(filter_gaps(range(2, len(frames)), any_time)))
        start = int(rng.integers(len(frames) - gap))
        offset = draw_middle_offset(gap, any_time, rng)
        pan = draw_pan(pan_share, rng)
        images = [
            crop_pan_window(decode_image(frames[start + k], name), pan, k, gap, crop)
            for k in (0, offset, gap)
        ]
        top, left = (rng.integers(side - crop + 1) for side in images[0].shape[:2])
        return np.stack([p[top : top + crop, left : left + crop] for p in images]), offset / gap

    epochs = grain.MapDataset.source(indices).seed(seed).shuffle().repeat()
    crops = epochs.random_map(sample_triplet)

    def read_step(step: int) -> Crops:
        chosen = [crops[step * per_step + rank] for rank in ranks]
        triplets = np.array([triplet for triplet, _ in chosen], np.uint8)
        return triplets.reshape(-1, 3, crop, crop, 3), np.array([t for _, t in chosen], np.float32)

    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)
    yield from grain.MapDataset.source(steps).map(read_step).to_iter_dataset(options)
