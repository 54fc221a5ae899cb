"""The paper's three kinds of figure, with one panel for each learner."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dsub_dask.analysis.drawing import ACCENT, COLOUR, GREY, name_ticks, new_figure
from dsub_dask.errors import check_choice
lazy from dsub_dask.analysis.findings import Study

_BASELINES = {"random": ("random subspaces", "black", "--"), "forest": ("random forest", GREY, ":")}
_PANELS_ACROSS = 4


def plot_accuracy_by_alpha(study: Study) -> Figure:
    """The mean accuracy over data sets and k: a line for each measure, beside the baselines."""
    figure, panels = _panels(study, 3.2, 2.7)
    for learner, axes in panels.items():
        rows = study.by_dataset[study.by_dataset["learner"] == learner]
        for quality, part in rows.groupby("quality", sort=False):
            axes.plot(part.groupby("alpha")["accuracy"].mean(), marker="o", markersize=3, label=quality)
        for method, part in rows[rows["quality"].isna()].groupby("method", sort=False):
            name, colour, dashes = _BASELINES[method]
            axes.axhline(part["accuracy"].mean(), color=colour, linestyle=dashes, linewidth=1, label=name)
        axes.set(xlabel="alpha", ylabel="accuracy (%)")
    _legend(figure)
    return figure


def plot_accuracy_by_dataset(study: Study, quality: str | None = None) -> Figure:
    """Each data set's mean accuracy over k, at the learner's best-ranked alpha and at every other."""
    quality, names = _measure(study, quality), study.datasets["dataset"].tolist()
    best = study.findings[study.findings["quality"] == quality].set_index("learner")["best_alpha"]
    figure, panels = _panels(study, 3.4, 1.3 + 0.2 * len(names), sharey=True)
    for learner, axes in panels.items():
        rows = study.by_dataset[study.by_dataset["learner"] == learner]
        ds = rows[rows["quality"] == quality]
        for part, label, marker, colour in (
            (ds, "DS, each alpha", "|", GREY),
            (ds[ds["alpha"] == best[learner]], "DS, best alpha", "o", COLOUR),
            (rows[rows["method"] == "random"], "random subspaces", "x", "black"),
            (rows[rows["method"] == "forest"], "random forest", "+", ACCENT),
        ):
            if len(part):
                places = part["dataset"].map(names.index)
                axes.plot(part["accuracy"], places, marker, color=colour, markersize=5, label=label)
        name_ticks(axes.yaxis, names, fontsize=8)
        axes.set(title=f"{learner}, alpha {best[learner]:g}", xlabel="accuracy (%)", ylim=(len(names), -1))
        axes.grid(axis="y", alpha=0.3)
    _legend(figure)
    figure.suptitle(f"Quality measure: {quality}")
    return figure


def plot_wins(study: Study, quality: str | None = None) -> Figure:
    """The data sets on which DS beats random subspaces significantly, less those on which it loses."""
    quality = _measure(study, quality)
    tests = study.tests[study.tests["quality"] == quality]
    net = (tests["wins"] - tests["losses"]).groupby([tests["learner"], tests["k"], tests["alpha"]]).sum()
    limit = max(1, net.abs().max())
    figure, panels = _panels(study, 3.4, 1.4 + 0.22 * len(study.settings["n_estimators"]))
    for learner, axes in panels.items():
        table = net[learner].unstack()
        image = axes.imshow(table, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", origin="lower")
        for (k, alpha), count in net[learner].items():
            place = table.columns.get_loc(alpha), table.index.get_loc(k)
            colour = "white" if abs(count) > 0.6 * limit else "black"
            axes.text(*place, str(count), ha="center", va="center", fontsize=7, color=colour)
        name_ticks(axes.xaxis, [f"{alpha:g}" for alpha in table.columns], fontsize=7)
        name_ticks(axes.yaxis, table.index, fontsize=7)
        axes.set(xlabel="alpha", ylabel="k")
    figure.colorbar(
        image, ax=list(panels.values()), label="wins less losses", ticks=MaxNLocator(integer=True)
    )
    figure.suptitle(f"Quality measure: {quality}")
    return figure


def _measure(study: Study, quality: str | None) -> str:
    measures = study.settings["measures"]
    return measures[0] if quality is None else check_choice("quality", quality, measures)


def _panels(
    study: Study, width: float, height: float, sharey: bool = False
) -> tuple[Figure, dict[str, Axes]]:
    learners = study.settings["learners"]
    across, down = min(len(learners), _PANELS_ACROSS), math.ceil(len(learners) / _PANELS_ACROSS)
    figure = new_figure(2 + width * across, 0.6 + height * down)
    grid = list(figure.subplots(down, across, squeeze=False, sharey=sharey).flat)
    for spare in grid[len(learners) :]:
        spare.remove()
    for learner, axes in zip(learners, grid, strict=False):
        axes.set_title(learner)
    return figure, dict(zip(learners, grid, strict=False))


def _legend(figure: Figure) -> None:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), map(str, lines), loc="outside lower center", ncols=3, frameon=False)
