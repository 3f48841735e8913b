"""A sweep's tables. Each figure is a mean over samples, and then over seeds."""

import bisect
import collections
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from rrpn_jax.evaluation.metrics import METRICS
from rrpn_jax.evaluation.scores import Scores, average_scores, list_perceptual_metrics
from rrpn_jax.experiments.sweep import Measured
from rrpn_jax.tables import Row, format_markdown, format_value

# The bin edges of motion magnitude, in pixels from the first frame to the last.
MOTION_EDGES = (4, 16, 64)
# The saturation depth is the minimum depth within this tolerance of the best PSNR, in dB.
SATURATION_DB = 0.05


class Line(NamedTuple):
    """One variant on one set at one depth: the samples of each of its seeds."""

    data: str
    label: str
    levels: int | None
    seeds: list[list[Scores]]

    @property
    def levels_run(self) -> list[int]:
        """The distinct depths that the frames were large enough for, in ascending order."""
        return sorted({row.get("levels_run", self.levels or 0) for s in self.seeds for row in s})

    @property
    def perceptual_metrics(self) -> list[str]:
        return list_perceptual_metrics(self.seeds[0][0])

    @property
    def skips_levels(self) -> bool:
        return self.levels_run[0] < (self.levels or 0)

    @property
    def name(self) -> str:
        name = self.label if self.levels is None else f"{self.label}-L{self.levels}"
        bounds = dict.fromkeys(map(str, (self.levels_run[0], self.levels_run[-1])))
        return f"{name} (ran {'-'.join(bounds)})" if self.skips_levels else name

    def means(self, key: str, keep: Callable[[Scores], bool] = lambda _: True) -> list[float]:
        """Each seed's mean."""
        return [statistics.fmean(row[key] for row in seed if keep(row)) for seed in self.seeds]

    def mean(self, key: str) -> float:
        return statistics.fmean(self.means(key))


def collect_scores(results: Sequence[Measured]) -> list[Line]:
    """The lines, grouped by set. A benchmark that is scored in parts is a set for each."""
    sets = list(dict.fromkeys(result.cell.data for result in results))
    short = [PurePath(data).name or data for data in sets]
    names = dict(zip(sets, short if len(set(short)) == len(sets) else sets, strict=True))
    by_set: dict[str, dict[tuple[str, int | None], Line]] = collections.defaultdict(dict)
    for (entry, data, levels), samples, _ in results:
        for split in dict.fromkeys(row.get("split", "") for row in samples):
            name = f"{names[data]} {split}".strip()
            key = entry.label, levels
            line = by_set[name].setdefault(key, Line(name, *key, []))
            line.seeds.append([row for row in samples if row.get("split", "") == split])
    return [line for lines in by_set.values() for line in lines.values()]


def group_curves(lines: Iterable[Line]) -> dict[tuple[str, str], list[Line]]:
    """The lines of each set and variant."""
    curves = collections.defaultdict(list)
    for line in lines:
        curves[line.data, line.label].append(line)
    return curves


def find_saturation_depth(curve: Sequence[Line]) -> int:
    best = max(line.mean("psnr") for line in curve)
    return min(line.levels or 0 for line in curve if line.mean("psnr") >= best - SATURATION_DB)


def format_report(results: Sequence[Measured]) -> str:
    lines = collect_scores(results)
    devices = ", ".join(sorted({result.device for result in results}))
    notes = " ± is the standard deviation over seeds." * any(len(line.seeds) > 1 for line in lines)
    if any(line.skips_levels for line in lines):
        notes += " (ran N): the frames are too small for more than N levels."
    perceptual_metrics = lines[0].perceptual_metrics
    if perceptual_metrics:
        notes += f" Lower is better for {' and '.join(map(str.upper, perceptual_metrics))}."
    sections = {
        "Quality and cost": (
            f"Time is the mean for a frame on {devices}, and memory the largest frame's.{notes}",
            list(map(_build_quality_row, lines)),
        ),
        "By size of motion": (
            "PSNR by the 95th percentile of flow magnitude, and (sample count).",
            [_build_motion_row(line, "psnr") for line in lines],
        ),
        **{
            f"{metric.upper()} by size of motion": (
                "Lower is better. The bins are those of the PSNR table.",
                [_build_motion_row(line, metric) for line in lines],
            )
            for metric in perceptual_metrics
        },
        "Where gains stop": (
            f"The least depth within {SATURATION_DB} dB of the best.",
            [_build_saturation_row(c) for c in group_curves(lines).values() if len(c) > 1],
        ),
    }
    return "\n".join(
        f"## {title}\n\n{note}\n\n{format_markdown(rows)}\n"
        for title, (note, rows) in sections.items()
        if rows
    )


def build_run_rows(results: Iterable[Measured]) -> list[Row]:
    """One row for each cell, with nothing averaged over seeds."""
    return [
        {"set": data, "model": entry.label, "seed": entry.seed, "levels": levels}
        | average_scores(samples)
        | {
            "milliseconds": statistics.fmean(row["milliseconds"] for row in samples),
            "memory": max(row["memory"] for row in samples),
            "levels_run": levels and min(row.get("levels_run", levels) for row in samples),
        }
        for (entry, data, levels), samples, _ in results
    ]


def _build_quality_row(line: Line) -> Row:
    """The layout of the paper's Table 1, with the other metrics and the costs after it."""
    metrics = *METRICS, *line.perceptual_metrics
    scores = {name.upper(): _format_mean_and_std(name, line.means(name)) for name in metrics}
    memory = max(row["memory"] for seed in line.seeds for row in seed)
    costs = {"ms": round(line.mean("milliseconds")), "MiB": round(memory / 2**20)}
    return {"set": line.data, "model": line.name, **scores, **costs}


def _build_motion_row(line: Line, metric: str) -> Row:
    def find_bin(sample: Scores) -> int:
        return bisect.bisect(MOTION_EDGES, sample["motion"])

    counts = collections.Counter(map(find_bin, line.seeds[0]))
    row = {"set": line.data, "model": line.name}
    for number, low in enumerate((0, *MOTION_EDGES)):
        title = f"{low}-{MOTION_EDGES[number]} px" if low < MOTION_EDGES[-1] else f"{low}+ px"
        row[title] = ""
        if counts[number]:
            means = line.means(metric, lambda sample, number=number: find_bin(sample) == number)  # type: ignore[misc]
            row[title] = f"{_format_mean_and_std(metric, means)} ({counts[number]})"
    return row


def _build_saturation_row(curve: Sequence[Line]) -> Row:
    depth = find_saturation_depth(curve)
    levels = f"{depth}, the deepest tried" if depth == curve[-1].levels else depth
    if curve[-1].skips_levels and depth >= curve[-1].levels_run[-1]:
        levels = f"{depth}, the deepest that the frame size allows"
    return {"set": curve[0].data, "model": curve[0].label, "levels": levels}


def _format_mean_and_std(metric: str, values: Sequence[float]) -> str:
    mean = format_value(metric, statistics.fmean(values))
    return f"{mean} ± {format_value(metric, statistics.stdev(values))}" if values[1:] else mean
