"""The directories of optical-flow benchmarks, as they are distributed."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rrpn_jax.files import find_files


class FlowFiles(NamedTuple):
    """One pair of frames with its true flow.

    Attributes:
        names: Candidate paths of another method's flow, without the suffix. The first names
            the pair.
        occlusions: An image with values above 127 at unmatched pixels.
        matched_flow: KITTI's equivalent: a flow that is known only at matched pixels.
        benchmark: `kitti2012` or `kitti2015`, which have their own scoring rules; otherwise empty.
    """

    names: tuple[str, ...]
    first: Path
    last: Path
    flow: Path
    split: str = ""
    occlusions: Path | None = None
    matched_flow: Path | None = None
    benchmark: str = ""


def find_flow_examples(directory: Path) -> list[FlowFiles]:
    """Every pair with a true flow in `directory`; none if it is not a benchmark."""
    for root in (directory, directory / "training"):
        if examples := [*_find_sintel(root), *_find_kitti(root)]:
            return examples
    return [*_find_scenes(directory)]


def _find_sintel(root: Path) -> Iterator[FlowFiles]:
    for split in ("clean", "final"):
        for flow in sorted(root.glob("flow/*/frame_[0-9][0-9][0-9][0-9].flo")):
            scene, number = flow.parent.name, int(flow.stem[-4:])
            if (root / split / scene).is_dir():
                image = Path(scene, f"{flow.stem}.png")
                yield FlowFiles(
                    # RAFT and its successors omit the underscore.
                    (f"{split}/{scene}/{flow.stem}", f"{split}/{scene}/frame{number:04}"),
                    root / split / image,
                    root / split / scene / f"frame_{number + 1:04}.png",
                    flow,
                    split,
                    occlusions=_get_if_exists(root / "occlusions" / image),
                )


def _find_kitti(root: Path) -> Iterator[FlowFiles]:
    """The frames are in `image_2` in 2015, and in `colored_0` or `image_0` in 2012."""
    directories = [root / name for name in ("image_2", "colored_0", "image_0")]
    frames = next(filter(Path.is_dir, directories), directories[0])
    benchmark = "kitti2012" if any(map(Path.is_dir, directories[1:])) else "kitti2015"
    for flow in sorted(root.glob("flow_occ/[0-9]*_10.png")):
        yield FlowFiles(
            (flow.stem, f"flow/{flow.stem}"),
            frames / flow.name,
            frames / flow.name.replace("_10.", "_11."),
            flow,
            matched_flow=_get_if_exists(root / "flow_noc" / flow.name),
            benchmark=benchmark,
        )


def _find_scenes(directory: Path) -> Iterator[FlowFiles]:
    """Middlebury, and any directory with one `flow*` file and two `frame*` images."""
    files = [find_files(directory, frozenset({suffix})) for suffix in (".flo", ".png")]
    for flow in files[0] + files[1]:
        # Middlebury puts a colour image beside each flow.
        is_visualisation = flow.suffix == ".png" and flow.with_suffix(".flo").exists()
        if not flow.name.startswith("flow") or is_visualisation:
            continue
        scene = flow.parent
        name = "/".join(scene.relative_to(directory).parts) or scene.resolve().name
        if scene.parent.name == "other-gt-flow":
            name, scene = scene.name, scene.parents[1] / "other-data" / scene.name
        frames = sorted(scene.glob("frame1[01].png" if flow.stem == "flow10" else "frame*.png"))
        if len(frames) == 2:
            occlusions = next(scene.glob("occlusions*.png"), None)
            names = name, f"{name}/{flow.stem}"
            yield FlowFiles(names, frames[0], frames[1], flow, occlusions=occlusions)


def _get_if_exists(path: Path) -> Path | None:
    return path if path.exists() else None
