"""Running a sweep. Each score is a file, so a restart skips it and jobs can run in parallel."""

import dataclasses
import itertools
import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
from etils import epath

from rrpn_jax.errors import InputError
from rrpn_jax.evaluation.metrics import METRICS
from rrpn_jax.evaluation.perceptual import load_perceptual_metric
from rrpn_jax.evaluation.scores import PerceptualFiles, Scores, load_for_scoring, score_sample
from rrpn_jax.evaluation.triplets import Selection, Triplet, read_triplets
from rrpn_jax.experiments.plan import Entry
from rrpn_jax.files import digest_file, digest_source, digest_values, write_bytes
from rrpn_jax.model.interpolator import Interpolator, load
from rrpn_jax.model.storage.weights import TRAINING_WEIGHTS
from rrpn_jax.training import loop
from rrpn_jax.training.run.fingerprints import fingerprint_dataset, fingerprint_model

log = logging.getLogger(__name__)

BASELINE = "blend"
FORMAT_VERSION = 1
MARKER = "sweep.json"
_SAMPLE_KEYS = {*METRICS, "motion", "milliseconds", "memory"}


class Cell(NamedTuple):
    """One model on one set at one depth. No depth means the model's default."""

    entry: Entry
    data: str
    levels: int | None


class Measured(NamedTuple):
    """Each sample's scores, with its `motion` in pixels, `milliseconds` and `memory` in bytes.

    If the cell has a depth, `levels_run` is the depth after skipping levels that are too small.
    """

    cell: Cell
    samples: list[Scores]
    device: str


@dataclasses.dataclass
class Sweep:
    root: epath.Path
    entries: Sequence[Entry]
    sets: Sequence[str]
    depths: Sequence[int | None]
    selection: Selection
    unrefined: bool = False
    perceptual_files: PerceptualFiles = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        names = {path.name for path in self.root.iterdir()} if self.root.exists() else set()
        if MARKER not in names and any(not name.startswith(".") for name in names):
            raise InputError(f"{self.root}: holds other files than a sweep's; use a new directory")
        # Validate every data set and model before training starts.
        for data in self.sets:
            next(read_triplets(data, self.selection))
        for entry in self.entries:
            if entry.config is None:
                load(entry.source)
        for name, file in self.perceptual_files.items():
            load_perceptual_metric(name, file)
        self._code_digest = digest_source()
        self._metric_digests = {
            name: file and digest_file(epath.Path(file))
            for name, file in self.perceptual_files.items()
        }
        self._dataset_fingerprints = {
            data: fingerprint_dataset(data, self.selection.split) for data in self.sets
        }

    def run(
        self, job: tuple[int, int] = (0, 1), progress: Callable[[int, int], None] = lambda *_: None
    ) -> None:
        """Runs shard `job` = (index, count). A task is a cell, or a training run and its cells."""
        tasks: list[list[Cell]] = []
        for entry in self.entries:
            cells = list(self._list_cells(entry))
            tasks += [[cell] for cell in cells] if entry.config is None else [cells]
        shard = tasks[job[0] :: job[1]]
        self.root.mkdir(parents=True, exist_ok=True)
        write_bytes(self.root / MARKER, json.dumps({"format_version": FORMAT_VERSION}).encode())
        (self.root / "scores").mkdir(exist_ok=True)
        for done, cells in enumerate(shard):
            progress(done, len(shard))
            entry = cells[0].entry
            if entry.config is not None:
                log.info("run %s", entry.source)
                loop.train(entry.config, entry.source)
            for cell, path in self._get_score_paths(cells):
                if not _read_scores(cell, path, self.perceptual_files):
                    self._score_cell(cell, path)

    def results(self) -> tuple[list[Measured], int]:
        """The cells that any job has finished, and how many are still missing."""
        finished = [
            measured
            for entry in filter(_has_weights, self.entries)
            for cell, path in self._get_score_paths(list(self._list_cells(entry)))
            if (measured := _read_scores(cell, path, self.perceptual_files))
        ]
        return finished, sum(1 for e in self.entries for _ in self._list_cells(e)) - len(finished)

    def _list_cells(self, entry: Entry) -> Iterator[Cell]:
        depths = [None] if entry.source == BASELINE else self.depths
        return (Cell(entry, *pair) for pair in itertools.product(self.sets, depths))

    def _get_score_paths(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, epath.Path]]:
        """For cells of one entry. A name is the digest of all that the scores depend on."""
        model = fingerprint_model(cells[0].entry.source)
        for cell in cells:
            dataset = self._dataset_fingerprints[cell.data]
            options = cell.levels, self.selection, self.unrefined, self._metric_digests
            inputs = self._code_digest, model, dataset, *options
            yield cell, self.root / "scores" / f"{digest_values(inputs)}.json"

    def _score_cell(self, cell: Cell, path: epath.Path) -> None:
        log.info("scoring %s on %s, levels %s", cell.entry.label, cell.data, cell.levels or "auto")
        model = load_for_scoring(cell.entry.source, self.unrefined)
        triplets = read_triplets(cell.data, self.selection)
        samples = [
            _measure_triplet(model, triplet, cell.levels, self.perceptual_files)
            for triplet in triplets
        ]
        content = {"samples": samples, "device": jax.devices()[0].device_kind}
        write_bytes(path, json.dumps(content).encode())


def _read_scores(
    cell: Cell, path: epath.Path, perceptual_metrics: Iterable[str] = ()
) -> Measured | None:
    """None if the file is missing or corrupt, so that the cell is scored again."""
    expected_keys = {*_SAMPLE_KEYS, *perceptual_metrics}
    try:
        measured = Measured(cell, **json.loads(path.read_bytes()))
        is_complete = all(set(sample) >= expected_keys for sample in measured.samples)
    except FileNotFoundError, TypeError, ValueError:
        return None
    return measured if measured.samples and is_complete else None


def _measure_triplet(
    model: Interpolator, triplet: Triplet, levels: int | None, perceptual_files: PerceptualFiles
) -> Scores:
    # This compiles for a new frame size, so that the timing excludes compilation.
    memory = model.memory_needed(triplet.first, levels)
    start = time.perf_counter()
    frame = model.interpolate(triplet.first, triplet.last, triplet.t, levels)
    costs = {"milliseconds": 1000 * (time.perf_counter() - start), "memory": memory}
    if levels:
        height, width = triplet.first.shape[:2]
        costs["levels_run"] = min(levels, model.level.levels_that_fit((height, width)))
    return score_sample(triplet, frame, perceptual_files) | {"motion": triplet.motion(), **costs}


def _has_weights(entry: Entry) -> bool:
    return entry.config is None or (epath.Path(entry.source) / TRAINING_WEIGHTS).exists()
