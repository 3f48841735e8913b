"""The directories of public benchmarks, as they are distributed."""

from pathlib import Path
from typing import NamedTuple

from rrpn_jax.errors import InputError
from rrpn_jax.files import find_files, read_lines

MIDDLEBURY_FILES = ("frame10.png", "frame10i11.png", "frame11.png")
UCF101_FILES = ("frame_00.png", "frame_01_gt.png", "frame_02.png")
VIMEO_FILES = ("im1.png", "im2.png", "im3.png")
SNU_FILM_SPLITS = ("easy", "medium", "hard", "extreme")


class FrameFiles(NamedTuple):
    """One example's image files in time order, and the part of its set that it belongs to."""

    name: str
    split: str
    paths: tuple[Path, ...]


def find_examples(directory: Path) -> list[FrameFiles]:
    """Every example of the benchmark in `directory`; none if it is not one."""
    for layout in (vimeo, _find_snu_film, _find_middlebury, _find_ucf101):
        if examples := layout(directory):
            return examples
    return []


def vimeo(directory: Path) -> list[FrameFiles]:
    """`vimeo_triplet`, or the test set alone, `vimeo_interp_test`; or the parent of either."""
    examples = []
    for root in (directory, directory / "vimeo_triplet", directory / "vimeo_interp_test"):
        frames = root / ("sequences" if (root / "sequences").is_dir() else "target")
        for split in ("train", "test"):
            if (listing := root / f"tri_{split}list.txt").is_file():
                examples += [
                    FrameFiles(name, split, tuple(frames / name / file for file in VIMEO_FILES))
                    for name in read_lines(listing)
                ]
        if examples:
            break
    return examples


def _find_snu_film(directory: Path) -> list[FrameFiles]:
    """Lists of three paths per line, which have the prefix `data/SNU-FILM/` in any `directory`."""
    examples = []
    for split in SNU_FILM_SPLITS:
        candidates = (directory / parent / f"test-{split}.txt" for parent in ("", "eval_modes"))
        listing = next(filter(Path.is_file, candidates), None)
        prefix = "" if (directory / "data" / "SNU-FILM").is_dir() else "data/SNU-FILM/"
        for line in read_lines(listing) if listing else []:
            names = [name.removeprefix(prefix) for name in line.split()]
            if len(names) != 3:
                raise InputError(f"{listing}: a line must name three frames, not {line!r}")
            examples.append(FrameFiles(names[1], split, tuple(directory / name for name in names)))
    return examples


def _find_named_files(directory: Path, name: str) -> list[Path]:
    return [path for path in find_files(directory, frozenset({".png"})) if path.name == name]


def _find_middlebury(directory: Path) -> list[FrameFiles]:
    """Inputs are in the ground truth's directory, or in `other-data` for `other-gt-interp`."""
    examples = []
    for truth in _find_named_files(directory, MIDDLEBURY_FILES[1]):
        inputs = scene = truth.parent
        if not (scene / MIDDLEBURY_FILES[0]).exists() and scene.parent.name == "other-gt-interp":
            inputs = scene.parents[1] / "other-data" / scene.name
        paths = (inputs / MIDDLEBURY_FILES[0], truth, inputs / MIDDLEBURY_FILES[2])
        examples.append(FrameFiles(scene.name, "test", paths))
    return examples


def _find_ucf101(directory: Path) -> list[FrameFiles]:
    """`ucf101_interp_ours`, from the Deep Voxel Flow paper."""
    scenes = sorted(truth.parent for truth in _find_named_files(directory, UCF101_FILES[1]))
    return [
        FrameFiles(scene.name, "test", tuple(scene / file for file in UCF101_FILES))
        for scene in scenes
    ]
