"""A benchmark's scores for any source of flow: a model, a function or another method's files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rrpn_jax.data.flow_layouts import FlowFiles, find_flow_examples
from rrpn_jax.errors import InputError
from rrpn_jax.evaluation.flow_metrics import FLOW_METRICS, Regions, mean_regions, score_flow
from rrpn_jax.flow.formats import FlowField, read_flow
from rrpn_jax.image.files import read_image, read_image_pair
from rrpn_jax.image.frame import Frame

Method = Callable[[FlowFiles], FlowField]


class PairScores(NamedTuple):
    name: str
    split: str
    regions: Regions
    benchmark: str = ""


def select_flow_examples(source: str | Path, split: str | None = None) -> list[FlowFiles]:
    examples = find_flow_examples(Path(source))
    if not examples:
        raise InputError(f"{source}: holds no true flow of Middlebury, Sintel or KITTI")
    if not (selected := [example for example in examples if split in (None, example.split)]):
        raise InputError(f"{source}: has no split {split}")
    return selected


def from_frames(estimate: Callable[[Frame, Frame], FlowField]) -> Method:
    return lambda example: estimate(*read_image_pair(example.first, example.last))


def from_files(directory: Path, examples: Sequence[FlowFiles]) -> Method:
    """Another method's flows. All must exist: a mean over a subset is not comparable."""

    def find_flow_file(example: FlowFiles) -> Path:
        paths = [directory / f"{name}{end}" for end in (".flo", ".png") for name in example.names]
        if not (found := next(filter(Path.is_file, paths), None)):
            raise InputError(f"{directory}: has no {example.names[0]}.flo or .png")
        return found

    paths = {example: find_flow_file(example) for example in examples}
    return lambda example: read_flow(paths[example])


def score_flows(method: Method, examples: Sequence[FlowFiles]) -> Iterator[PairScores]:
    for example in examples:
        name, truth, flow = example.names[0], read_flow(example.flow), method(example)
        unmatched = read_image(example.occlusions)[..., 0] > 127 if example.occlusions else None
        if example.matched_flow:
            unmatched = np.isnan(read_flow(example.matched_flow)[..., 0])
        sizes = {field.shape[:2] for field in (truth, flow, unmatched) if field is not None}
        if len(sizes) > 1:
            shown = " and ".join(f"{width}x{height}" for height, width in sorted(sizes))
            raise InputError(f"{name}: its files differ in size: {shown}")
        known = ~np.isnan(truth[..., 0])
        if not known.any():
            raise InputError(f"{example.flow}: has no known pixel")
        if not np.isfinite(flow[known]).all():
            raise InputError(f"{name}: the flow is unknown at pixels that are scored; fill them in")
        regions = score_flow(flow, truth, unmatched, example.benchmark)
        yield PairScores(name, example.split, regions, example.benchmark)


def summarise(pairs: Sequence[PairScores]) -> dict[str, Any]:
    """The metrics over all pixels, the number of `samples`, and the scores of each region."""
    regions = mean_regions([pair.regions for pair in pairs], pairs[0].benchmark)
    overall = {name: regions["all"][name] for name in FLOW_METRICS}
    return overall | {"samples": len(pairs), "regions": regions}
