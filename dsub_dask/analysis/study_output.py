"""The files that a study leaves in its folder."""

from pathlib import Path

import pandas as pd

from dsub_dask.analysis.drawing import png_bytes
from dsub_dask.analysis.findings import TABLES, TITLES, Study
from dsub_dask.analysis.records import records
from dsub_dask.analysis.study_plots import plot_accuracy_by_alpha, plot_accuracy_by_dataset, plot_wins
from dsub_dask.methods.quality import MEASURES


def write_study(study: Study, folder: Path) -> None:
    for name in TABLES:
        getattr(study, name).to_csv(folder / f"{name}.csv", index=False)
    (folder / "summary.md").write_text(_summary(study), encoding="utf-8")
    (folder / "accuracy_by_alpha.png").write_bytes(png_bytes(plot_accuracy_by_alpha(study)))
    for measure in MEASURES:
        for stem, plot in ("accuracy_by_dataset", plot_accuracy_by_dataset), ("wins", plot_wins):
            path = folder / f"{stem}_{measure}.png"
            if measure in study.settings["measures"]:
                path.write_bytes(png_bytes(plot(study, measure)))
            else:
                path.unlink(missing_ok=True)  # An earlier run's figure would not match the tables.


def _summary(study: Study) -> str:
    settings = study.settings | {"datasets": len(study.datasets)}
    sections = [
        "# Study",
        "\n".join(f"- {name}: {value}" for name, value in settings.items()),
        "Accuracies are in percent and gains in points. w/t/l counts the significant wins, ties and losses\n"
        "among the combined 5x2 cv F tests, one for each data set, k and alpha. Rank 1 is best.",
    ]
    for name, title in (TITLES | {"by_alpha": "Each alpha against random subspaces"}).items():
        if len(table := getattr(study, name)):
            sections += [f"## {title}", _markdown(table)]
    return "\n\n".join(sections) + "\n"


def _markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *formatted(table)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def formatted(table: pd.DataFrame) -> list[list[str]]:
    """The rows as text, with each figure to the precision that it deserves."""

    def text(name: str, value: object) -> str:
        if not isinstance(value, float):
            return "-" if value is None else str(value)
        return format(value, {"gain": "+.2f", "alpha": "g", "p": ".2g"}.get(name.rpartition("_")[2], ".2f"))

    return [[text(name, value) for name, value in row.items()] for row in records(table)]
