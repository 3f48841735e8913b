"""Videos, or the Vimeo-90K download, to a prepared set."""

import collections
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from rrpn_jax.data import layouts
from rrpn_jax.data.layouts import FrameFiles
from rrpn_jax.data.preparation.builders import (
    RrpnWindows,
    Vimeo90kTriplets,
    check_target,
    create_staging_directory,
    write_set,
)
from rrpn_jax.data.preparation.windows import KEPT, WindowSettings, read_windows
from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_file
from rrpn_jax.image.checks import check_image
from rrpn_jax.image.files import encode_image
from rrpn_jax.video.input.reader import find_videos

# The fraction of windows in each held-out split: the paper's 4,000 in 80,000.
HELD_OUT_FRACTION = 0.05

Progress = Callable[[int, int], None]


class Outcome(NamedTuple):
    """The result for one source: the count of each verdict, or why it was skipped."""

    name: str
    verdicts: collections.Counter[str]
    split: str = ""
    problem: str = ""
    short_side: int = 0


def prepare(
    source: Path,
    target: str | Path,
    settings: WindowSettings,
    progress: Progress = lambda *_: None,
) -> list[Outcome]:
    """Writes a set to the new directory `target`, from one or more videos or Vimeo-90K."""
    directory = epath.Path(target)
    check_target(directory)
    if not source.exists():
        raise InputError(f"{source}: no such file or directory")
    if examples := layouts.vimeo(source):
        return _prepare_vimeo(examples, directory, settings)
    videos = find_videos(source) if source.is_dir() else [source]
    if not videos:
        raise InputError(f"{source}: holds no video")
    root = source if source.is_dir() else source.parent
    with create_staging_directory(directory) as staging:
        results = list(_extract_all_windows(videos, root, settings, staging, progress))
        splits = assign_splits([len(accepted) for _, accepted in results])
        outcomes, examples = [], []
        for (outcome, accepted), split in zip(results, splits, strict=True):
            outcomes.append(outcome._replace(split=split))
            examples += [example._replace(split=split) for example in accepted]
        if not examples:
            raise InputError(f"{source}: nothing can be kept ({_explain_empty_set(outcomes)})")
        sides = [outcome.short_side for outcome in outcomes for _ in range(outcome.verdicts[KEPT])]
        outcomes.sort(key=lambda outcome: outcome.name)
        metadata = {**dataclasses.asdict(settings), "sources": [o._asdict() for o in outcomes]}
        write_set(RrpnWindows, examples, metadata | _describe_sizes(examples, sides), directory)
    return outcomes


def _prepare_vimeo(
    examples: list[FrameFiles], target: epath.Path, settings: WindowSettings
) -> list[Outcome]:
    if settings != WindowSettings():
        raise InputError("Vimeo-90K is stored as it is; the options apply to videos")
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        sides = list(threads.map(_check_example, examples))
    metadata = {"window": 3} | _describe_sizes(examples, sides)
    write_set(Vimeo90kTriplets, examples, metadata, target)
    counts = collections.Counter(example.split for example in examples)
    return [
        Outcome(f"tri_{split}list.txt", collections.Counter({KEPT: count}), split)
        for split, count in counts.items()
    ]


def _check_example(example: FrameFiles) -> int:
    """Returns the shorter side of the example's frames, which must be intact and equal in size."""
    size, *other_sizes = {check_image(path.read_bytes(), str(path)) for path in example.paths}
    if other_sizes:
        raise InputError(f"{example.paths[0].parent}: its frames differ in size")
    return min(size)


def _describe_sizes(examples: list[FrameFiles], short_sides: list[int]) -> dict[str, Any]:
    """The largest crop of the training split, and its records' shorter sides as (side, count)."""
    sides = [side for one, side in zip(examples, short_sides, strict=True) if one.split == "train"]
    runs = [(side, len(list(run))) for side, run in itertools.groupby(sides)]
    return {"short_side": max(sides or short_sides), "train_short_sides": runs}


def _extract_all_windows(
    videos: list[Path], root: Path, settings: WindowSettings, staging: Path, progress: Progress
) -> Iterator[tuple[Outcome, list[FrameFiles]]]:
    """Each video's accepted windows, ordered by digest so that file names affect no split."""
    cancelled = threading.Event()

    def get_name(path: Path) -> str:
        return os.fsencode(path.relative_to(root)).decode(errors="replace")

    def skip_video(path: Path, problem: str) -> tuple[Outcome, list[FrameFiles]]:
        return Outcome(get_name(path), collections.Counter(), problem=problem), []

    def extract_windows(content: str, path: Path) -> tuple[Outcome, list[FrameFiles]]:
        verdicts: collections.Counter[str] = collections.Counter()
        accepted, short_side = [], 0
        try:
            for start, frames, verdict in read_windows(path, settings):
                if cancelled.is_set():
                    break
                verdicts[verdict] += 1
                short_side = min(frames[0].shape[:2])
                if verdict == KEPT:
                    files = [staging / f"{content}-{start + k}" for k in range(len(frames))]
                    for file, frame in zip(files, frames, strict=True):
                        if not file.exists():
                            file.write_bytes(encode_image(frame, settings.jpeg))
                    accepted.append(FrameFiles(f"{get_name(path)}:{start}", "", tuple(files)))
        except InputError as error:
            return skip_video(path, str(error).removeprefix(f"{path}: "))
        if not verdicts:
            return skip_video(path, f"it has fewer than {settings.window} frames")
        return Outcome(get_name(path), verdicts, short_side=short_side), accepted

    originals: dict[str, Path] = {}
    for path in videos:
        try:
            original = originals.setdefault(digest_file(path), path)
        except OSError as error:
            yield skip_video(path, str(error.strerror))
            continue
        if original != path:
            yield skip_video(path, f"it is a copy of {get_name(original)}")
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        try:
            results = threads.map(lambda pair: extract_windows(*pair), sorted(originals.items()))
            for done, result in enumerate(results, 1):
                progress(done, len(originals))
                yield result
        finally:
            cancelled.set()
            threads.shutdown(cancel_futures=True)


def assign_splits(counts: list[int]) -> list[str]:
    """A split for each video, given its number of windows. A video with none gets none."""
    splits = ["train" if count else "" for count in counts]
    for held_out in ("validation", "test"):
        quota = HELD_OUT_FRACTION * sum(counts)
        for video, count in enumerate(counts):
            if splits[video] == "train" and count <= quota:
                splits[video], quota = held_out, quota - count
        remaining = [video for video, split in enumerate(splits) if split == "train"]
        if held_out not in splits and len(remaining) > 1:
            splits[min(remaining, key=counts.__getitem__)] = held_out
    return splits


def _explain_empty_set(outcomes: list[Outcome]) -> str:
    verdicts = sum((outcome.verdicts for outcome in outcomes), collections.Counter())
    reasons = [f"{verdict}: {count}" for verdict, count in verdicts.items()]
    problems = [f"{outcome.name}: {outcome.problem}" for outcome in outcomes if outcome.problem]
    return "; ".join(reasons + problems[:3])
