"""Plots: the curves of a sweep or stress test, and each level's estimate as in Figure 5."""

import io
import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from rrpn_jax.data.synthetic.stress import CHALLENGES
from rrpn_jax.experiments.report import Line, group_curves
from rrpn_jax.experiments.stress import Point
from rrpn_jax.flow.colour import colourise_flow
from rrpn_jax.model.pyramid import Result

# Labels are users' file names, which must not be read as formulas.
_STYLE: Any = {"text.parse_math": False, "font.size": 9}


@matplotlib.rc_context(_STYLE)
def plot_sweep(lines: Sequence[Line]) -> bytes:
    """A PNG with a column for each set, and rows for each metric against depth and against time.

    The metrics are PSNR and the perceptual distances that were scored.
    """
    sets = list(dict.fromkeys(line.data for line in lines))
    labels = list(dict.fromkeys(line.label for line in lines))
    metrics = "psnr", *lines[0].perceptual_metrics
    figure = Figure((1 + 3.6 * len(sets), 1 + 5.5 * len(metrics)), layout="constrained")
    grid = figure.subplots(2 * len(metrics), len(sets), squeeze=False).reshape(-1, 2, len(sets))
    # Matplotlib's stubs omit containers from the types of legend handles.
    handles: dict[str, Any] = {}
    for (data, label), curve in group_curves(lines).items():
        colour = f"C{labels.index(label)}"
        for metric, (by_depth, by_time) in zip(metrics, grid[..., sets.index(data)], strict=True):
            handles[label] = _plot_curve(curve, metric, colour, by_depth, by_time)
    for by_time in grid[:, 1].flat:
        _use_plain_tick_labels(by_time.xaxis)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(sets))
    return _encode_png(figure)


def _plot_curve(
    curve: Sequence[Line], metric: str, colour: str, by_depth: Axes, by_time: Axes
) -> ErrorbarContainer:
    """Returns the legend handle. A hollow marker is a depth that some frames are too small for."""
    means = [line.mean(metric) for line in curve]
    deviations = [statistics.stdev(line.means(metric)) if line.seeds[1:] else 0 for line in curve]
    depths = [line.levels or 0 for line in curve]
    if curve[0].levels is None:
        by_depth.axhline(means[0], color=colour, linestyle=":")
    else:
        by_depth.errorbar(depths, means, deviations, fmt="o-", color=colour)
    for line, depth, mean in zip(curve, depths, means, strict=True):
        if line.skips_levels:
            by_depth.plot(depth, mean, "o", color=colour, mfc="white", zorder=3)
    ylabel = "PSNR (dB)" if metric == "psnr" else f"{metric.upper()} (lower is better)"
    by_depth.set(title=curve[0].data, xlabel="levels", ylabel=ylabel)
    by_depth.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    times = [line.mean("milliseconds") for line in curve]
    handle = by_time.errorbar(times, means, deviations, fmt="o-", color=colour)
    by_time.set(xlabel="milliseconds a frame", ylabel=ylabel, xscale="log")
    return handle


@matplotlib.rc_context(_STYLE)
def plot_stress(points: Sequence[Point]) -> bytes:
    """A PNG with a column for each challenge. A model has one colour, lighter at lower depths."""
    names = list(dict.fromkeys(point.challenge for point in points))
    models = list(dict.fromkeys(point.model for point in points))
    depths = list(dict.fromkeys(point.levels for point in points))
    figure = Figure((1.5 + 2.2 * len(names), 5), layout="constrained")
    handles = {}
    for name, column in zip(names, figure.subplots(2, len(names), squeeze=False).T, strict=True):
        for model, depth in itertools.product(models, depths):
            curve = [p for p in points if (p.challenge, p.model, p.levels) == (name, model, depth)]
            labels = [f"{point.severity:g}" for point in curve]
            style = {"color": f"C{models.index(model)}", "marker": "."}
            alpha = (1 + depths.index(depth)) / len(depths)
            column[0].plot(labels, [point.epe for point in curve], alpha=alpha, **style)
            [line] = column[1].plot(labels, [point.psnr for point in curve], alpha=alpha, **style)
            handles[f"{model}, levels {depth}"] = line
        column[0].set(title=name.replace("_", " "), yscale="log")
        _use_plain_tick_labels(column[0].yaxis)
        column[1].set(xlabel=CHALLENGES[name].unit)
    figure.axes[0].set_ylabel("end-point error (pixels)")
    figure.axes[len(names)].set_ylabel("PSNR (dB)")
    columns = min(len(models), len(names))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return _encode_png(figure)


@matplotlib.rc_context(_STYLE)
def plot_levels(result: Result) -> bytes:
    """A PNG with a row for each level of the first sample. Flows use one colour scale."""
    height, width = result.frame.shape[1:3]
    rows = len(result.levels)
    figure = Figure((12, 0.3 + rows * min(3 * height / width, 6)), layout="constrained")
    longest = max(np.linalg.norm(flow[0], axis=-1).max() for flow in result.levels[-1][:2])
    grid = figure.subplots(rows, 4, squeeze=False)
    for halvings, level, row in zip(reversed(range(rows)), result.levels, grid, strict=True):
        flows = (colourise_flow(np.asarray(flow[0]) * 2**halvings, longest) for flow in level[:2])
        panels = (*flows, level.mask[0, ..., 0], level.frame[0].clip(0, 1))
        for axes, panel in zip(row, panels, strict=True):
            axes.imshow(panel, cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(f"{level.frame.shape[2]}x{level.frame.shape[1]}")
    titles = ("flow to the first frame", "flow to the last", "the first frame's weight", "frame")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    return _encode_png(figure)


def _use_plain_tick_labels(axis: Axis) -> None:
    """A log axis writes formulas by default, which `_STYLE` would leave as their source."""
    axis.set_major_formatter("{x:g}")
    formatter = LogFormatter(minor_thresholds=(1, 0.4))
    formatter.set_axis(axis)
    formatter.set_locs()
    axis.set_minor_formatter(lambda value, _: f"{value:g}" if formatter(value) else "")


def _encode_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
