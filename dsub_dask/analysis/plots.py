"""Plots of a model, an evaluation and a study. Each returns a figure that pyplot does not know of.

Their size does not grow with the number of features, members or classes.
"""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from scipy import sparse

from dsub_dask.analysis.drawing import ACCENT, COLOUR, name_ticks, new_figure
from dsub_dask.analysis.study_plots import plot_accuracy_by_alpha, plot_accuracy_by_dataset, plot_wins
from dsub_dask.errors import DsubError
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.file import ensemble_of
from dsub_dask.printable import printable
lazy from dsub_dask.analysis.metrics import Evaluation

__all__ = [
    "plot_accuracy_by_alpha",
    "plot_accuracy_by_dataset",
    "plot_confusion",
    "plot_feature_use",
    "plot_overlap",
    "plot_quality",
    "plot_search",
    "plot_wins",
]

_CURVE_POINTS = 1000
_NAMED_FEATURES = 40
_IMAGE_FEATURES = 250
_IMAGE_MEMBERS = 200
_COUNTED_CLASSES = 15


def plot_quality(model: Any, top: int = 20) -> Figure:
    """The `top` features by name, and the scores of all. A model without quality shows its importances."""
    ensemble = ensemble_of(model)
    measure, scores, order = _ranking(ensemble)
    best = order[:top]
    figure = new_figure(9, max(3, 0.9 + 0.2 * len(best)))
    named, curve = figure.subplots(1, 2)
    named.barh(range(len(best)), scores[best], color=COLOUR)
    name_ticks(named.yaxis, ensemble.features.labels(best), fontsize=8)
    named.set(title=f"The best {len(best)}", xlabel=measure, ylim=(len(best) - 0.4, -0.6))
    named.xaxis.set_major_locator(MaxNLocator(4))
    ranks = np.unique(np.geomspace(1, len(order), _CURVE_POINTS).round().astype(int))
    curve.plot(ranks, scores[order[ranks - 1]], color=COLOUR)
    curve.set(title=f"All {len(order):,} usable features", xlabel="rank", ylabel=measure)
    if len(order) > _IMAGE_FEATURES:
        curve.set_xscale("log")
    else:
        curve.xaxis.set_major_locator(MaxNLocator(integer=True))
    curve.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure


def plot_feature_use(model: Any) -> Figure:
    """Which subspaces hold which of the used features, the best on the left. Many are pooled in runs."""
    ensemble = ensemble_of(model)
    measure, _, order = _ranking(ensemble)
    used = order[np.isin(order, ensemble.inputs)]
    held = _holdings(ensemble)[:, np.searchsorted(ensemble.inputs, used)]
    runs = np.arange(len(used)) * min(len(used), _IMAGE_FEATURES) // len(used)
    pooling = sparse.csr_array((1 / np.bincount(runs)[runs], (np.arange(len(used)), runs)))
    figure = new_figure(9, 4.4)
    axes = figure.subplots()
    extent = (-0.5, len(used) - 0.5, held.shape[0] - 0.5, -0.5)
    style: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "aspect": "auto", "interpolation": "nearest"}
    image = axes.imshow((held @ pooling).toarray(), extent=extent, **style)
    axes.set(ylabel=_members_label(ensemble), xlabel=f"the {len(used):,} used features, by falling {measure}")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if len(used) <= _NAMED_FEATURES:
        name_ticks(axes.xaxis, ensemble.features.labels(used), rotation=90, fontsize=8)
    elif len(used) > _IMAGE_FEATURES:
        figure.colorbar(image, label="share of a run of features", format=PercentFormatter(1))
    return figure


def plot_overlap(model: Any) -> Figure:
    """For each pair of subspaces, the share of the smaller one's features that both hold."""
    ensemble = ensemble_of(model)
    held = _holdings(ensemble)
    common = (held @ held.T).toarray()
    shares = common / np.minimum.outer(common.diagonal(), common.diagonal())
    pairs = np.ma.masked_array(shares, np.eye(len(shares), dtype=bool))
    figure = new_figure(5.6, 4.6)
    axes = figure.subplots()
    image = axes.imshow(pairs, cmap="Blues", vmin=0, vmax=pairs.filled(0).max() or 1, interpolation="nearest")
    figure.colorbar(image, label="features in common", format=PercentFormatter(1))
    title = f"Mean overlap {pairs.mean():.1%}" if len(shares) > 1 else "One subspace only"
    axes.set(title=title, xlabel=_members_label(ensemble), ylabel="subspace")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def plot_search(model: Any) -> Figure:
    """The candidates of the fit's own search. The chosen one is ringed; hollow ones were dropped early."""
    rows = search_rows(ensemble_of(model))
    if not rows:
        raise DsubError(
            "this model's fit searched nothing; leave alpha or estimator at 'auto' to get a search"
        )
    learners = list(dict.fromkeys(row["learner"] for row in rows))
    sizes = sorted({row["max_features"] for row in rows})
    most_folds, lines = max(row["folds"] for row in rows), {}
    figure = new_figure(9, 3.8)
    panels = figure.subplots(1, len(learners), sharex=True, sharey=True, squeeze=False)[0]
    for learner, axes in zip(learners, panels, strict=True):
        for size, colour in zip(sizes, colormaps["viridis"](np.linspace(0, 0.85, len(sizes))), strict=True):
            own = [row for row in rows if (row["learner"], row["max_features"]) == (learner, size)]
            if not own:
                continue
            points = sorted((row["alpha"], row["score"], row["folds"] == most_folds) for row in own)
            alphas, scores, finished = np.reshape(points, (-1, 3)).T
            (lines[size],) = axes.plot(alphas, scores, color=colour, linewidth=1)
            fills = [colour if last else "white" for last in finished]
            axes.scatter(alphas, scores, 22, facecolors=fills, edgecolors=[colour], zorder=3)
        for row in (row for row in rows if row["chosen"] and row["learner"] == learner):
            axes.plot(row["alpha"], row["score"], "o", ms=14, fillstyle="none", color=ACCENT, mew=2)
        axes.set_title(printable(learner), parse_math=False)
        axes.set_xlabel("alpha")
        axes.margins(0.08)
    panels[0].set_ylabel("cross-validated score")
    figure.legend(lines.values(), map(str, lines), title="features", loc="outside right upper", frameon=False)
    return figure


def plot_confusion(evaluation: Evaluation, top: int = 40) -> Figure:
    """The confusion matrix of the `top` most common classes, shaded by the share of each true class."""
    classes, counts = evaluation.commonest(top)
    totals = np.array([evaluation.per_class["rows"][evaluation.classes.index(label)] for label in classes])
    shares = counts / np.where(totals > 0, totals, 1)[:, None]
    side = min(8, 3.6 + 0.22 * len(classes))
    figure = new_figure(side + 1, side)
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", format=PercentFormatter(1), shrink=0.8)
    name_ticks(axes.xaxis, classes, rotation=90, fontsize=8)
    name_ticks(axes.yaxis, classes, fontsize=8)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) < len(evaluation.classes):
        axes.set_title(f"The {len(classes)} most common of {len(evaluation.classes):,} classes")
    if len(classes) <= _COUNTED_CLASSES:
        for down, across in np.argwhere(counts):
            count, colour = counts[down, across], "white" if shares[down, across] > 0.6 else "black"
            text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
            axes.text(across, down, text, ha="center", va="center", fontsize=8, color=colour)
    return figure


def search_rows(ensemble: Ensemble) -> list[dict[str, Any]]:
    """The candidates of the fit's search, one dict each."""
    search = ensemble.notes.get("search") or {}
    return [dict(zip(search, row, strict=True)) for row in zip(*search.values(), strict=True)]


def _ranking(ensemble: Ensemble) -> tuple[str, np.ndarray, np.ndarray]:
    """What the features are ranked by, their scores, and the usable ones from the best down."""
    measured = np.nan_to_num(ensemble.quality).any()
    scores = ensemble.quality if measured else ensemble.importances()
    usable = np.flatnonzero(~np.isnan(ensemble.quality))
    return "quality" if measured else "importance", scores, usable[np.argsort(-scores[usable], kind="stable")]


def _holdings(ensemble: Ensemble) -> sparse.csr_array:
    """One where a member holds an input, for as many members as an image can show."""
    layout = ensemble.layout
    owners = np.repeat(np.arange(layout.n_members), layout.sizes)
    counts = sparse.csr_array((np.ones(len(owners)), (owners, layout.slots)))
    return counts[:_IMAGE_MEMBERS].sign()


def _members_label(ensemble: Ensemble) -> str:
    count = ensemble.layout.n_members
    return "subspace" if count <= _IMAGE_MEMBERS else f"subspace (the first {_IMAGE_MEMBERS} of {count:,})"
