"""Draw the README's figure from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def first_table(heading: str) -> tuple[list[str], list[list[str]]]:
    section = (DOCS / "benchmarks.md").read_text("utf-8").split(f"## {heading}\n")[1]
    lines = re.sub("[*`]", "", re.search(r"(^\|.*\n)+", section, re.M)[0]).splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return header, rows


def main() -> None:
    figure = Figure((11, 3.4), layout="constrained")
    accuracy, speed = figure.subplots(1, 2, width_ratios=(1, 2))

    header, (wide, *_) = first_table("Accuracy")
    scores, names = np.array(wide[1:], float), ["dsub-dask", *header[2:]]
    accuracy.scatter(scores, names, c=["C0"] + ["grey"] * (len(names) - 1), s=70, zorder=2)
    accuracy.set(title=f"Defaults on {wide[0]}", xlabel="mean accuracy, %", ylim=(len(names) - 0.5, -0.5))
    accuracy.grid(axis="y")

    header, rows = first_table("Learners")
    ratios = {header[column]: [float(row[column]) for row in rows] for column in (1, 2)}
    for shift, (shape, heights) in zip((-0.2, 0.2), ratios.items(), strict=True):
        speed.bar_label(speed.bar(np.arange(len(rows)) + shift, heights, 0.4, label=shape), fontsize=7)
    speed.set_xticks(range(len(rows)), [row[0] for row in rows], fontsize=9)
    speed.set(title="Fit and predict, against BaggingClassifier", ylabel="times as fast")
    speed.legend(title="rows x columns", loc="upper center")
    figure.savefig(DOCS / "headline.png", dpi=90)


if __name__ == "__main__":
    main()
