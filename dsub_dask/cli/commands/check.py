"""`dsub-dask check`"""

from typing import Annotated, Any

import typer
lazy from dask.utils import format_bytes

from dsub_dask.cli.options import ColumnOptions, Data
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis import checking
lazy from dsub_dask.model.file import load_ensemble

_LISTED = 20


def check(
    data: Data,
    columns: ColumnOptions,
    running: RunOptions,
    out: Output,
    label: Annotated[
        str | None, typer.Option("--label", metavar="COL", help="Count the classes in this column.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Check for scoring with this model.")
    ] = None,
) -> None:
    """Describe Parquet data, and list what would stop a fit or a scoring run."""
    fitted = None if model is None else load_ensemble(model, columns.storage)
    with running.connected():
        report = checking.check(
            columns.source(data),
            label,
            fitted,
            sample_weight=columns.sample_weight,
            groups=columns.group,
            n_jobs=running.n_jobs,
            verbose=not out.quiet,
        )
    if out.result(report):
        _show(report, out)
    if problems := report["problems"]:
        raise DsubError(problems[0] + (f" (and {len(problems) - 1:,} more)" if len(problems) > 1 else ""))


def _show(report: dict[str, Any], out: Output) -> None:
    counts = {
        "files": report["n_files"],
        "row groups": report["n_row_groups"],
        "rows": report["n_rows"],
        "columns": report["n_columns"],
        "features": report["n_features"],
        "usable features": report["n_usable"],
        "missing values": report["missing"],
        "unseen categories": report["unseen"],
    }
    facts = {name: f"{count:,}" for name, count in counts.items() if count is not None}
    facts["columns"] += " (" + ", ".join(f"{count:,} {kind}" for kind, count in report["kinds"].items()) + ")"
    facts |= {f"memory for {part}": format_bytes(n) for part, n in report["memory"].items() if n is not None}
    out.facts(facts)
    for title, header, rows in (
        ("Classes", ["class", "rows"], list((report["classes"] or {}).items())),
        ("Schema drift", ["column", "difference"], list(report["drift"].items())),
        ("Columns left out", ["column", "reason"], list(report["left_out"].items())),
        ("Problems", ["problem"], [[problem] for problem in report["problems"]]),
    ):
        if rows:
            more = f" (the first {_LISTED} of {len(rows):,}; --json lists all)" if len(rows) > _LISTED else ""
            out.table(title + more, header, rows[:_LISTED])
