"""One self-contained HTML page about a model, an evaluation, or both."""

import base64
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure

from dsub_dask import __version__
from dsub_dask.analysis import plots
from dsub_dask.analysis.drawing import png_bytes
from dsub_dask.model.file import ensemble_of
from dsub_dask.model.summary import summarise
from dsub_dask.printable import printable
from dsub_dask.storage.paths import PathLike
from dsub_dask.storage.writing import check_destination, replacing
lazy from dsub_dask.analysis.metrics import Evaluation

_LISTED_FEATURES = 20
_LISTED_ROWS = 50
_LONGEST_TEXT = 200


def write_report(
    model: Any,
    path: PathLike,
    evaluation: Evaluation | None = None,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write the page. It holds no script and loads nothing.

    Parameters
    ----------
    model : fitted classifier, or None for a page about `evaluation` alone
    path : path or URL
    evaluation : Evaluation, optional
    storage_options : dict, optional
        For the fsspec file system of a URL.
    """
    check_destination(path, "report", storage_options)
    content: dict[str, Any] = {"version": __version__, "listed": _LISTED_ROWS, "model": None, "tested": None}
    if model is not None:
        content["model"] = _model_content(ensemble_of(model))
    if evaluation is not None:
        content["tested"] = {
            "result": evaluation,
            "classes": evaluation.per_class.nlargest(_LISTED_ROWS, "rows").sort_index().to_dict("records"),
            "confusion": _embedded(plots.plot_confusion(evaluation)),
        }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(text=_text, figure=_figure)
    template = files("dsub_dask.analysis").joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(content)
    with replacing(path, storage_options) as stream:
        stream.write(page.encode())


def _model_content(ensemble: Any) -> dict[str, Any]:
    search = sorted(
        plots.search_rows(ensemble), key=lambda row: (not row["chosen"], -row["folds"], -row["score"])
    )
    return {
        "summary": summarise(ensemble, _LISTED_FEATURES),
        "quality": _embedded(plots.plot_quality(ensemble)),
        "use": _embedded(plots.plot_feature_use(ensemble)),
        "overlap": _embedded(plots.plot_overlap(ensemble)),
        "candidates": search,
        "search": _embedded(plots.plot_search(ensemble)) if search else None,
    }


def _embedded(figure: Figure) -> dict[str, Any]:
    source = "data:image/png;base64," + base64.b64encode(png_bytes(figure)).decode()
    return {"source": source, "width": round(96 * figure.get_figwidth())}


def _text(value: object) -> str:
    text = printable(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _figure(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:,.4f}"
