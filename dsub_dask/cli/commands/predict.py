"""`dsub-dask predict`"""

from typing import Annotated, Any

import typer

from dsub_dask.cli.options import Data, ModelPath, StorageOptions
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
lazy from dsub_dask.pipeline.score import score_parquet

_LISTED = 20


def predict(
    model: ModelPath,
    data: Data,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="OUT", help="A folder, or one file if it ends in .parquet."),
    ],
    storage: StorageOptions,
    running: RunOptions,
    out: Output,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy this input column; repeatable.")
    ] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    agreement: Annotated[
        bool, typer.Option("--agreement", help="Add the share of members that vote for the prediction.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Of two classes, predict the second where its probability is above P."
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run's output.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted run.")] = False,
) -> None:
    """Score Parquet data with a model file, and write the predictions as Parquet."""
    with running.connected():
        summary = score_parquet(
            model,
            storage.source(data),
            output,
            keep,
            proba,
            overwrite,
            resume,
            agreement=agreement,
            threshold=threshold,
            n_jobs=running.n_jobs,
            verbose=not out.quiet,
            storage_options=storage.storage,
        )
    if foreign := summary["foreign_files"]:
        out.note(f"the output also holds {len(foreign):,} file(s) not written here, such as {foreign[0]}")
    if out.result(summary):
        _show(summary, out)


def _show(summary: dict[str, Any], out: Output) -> None:
    resumed = " ({n_resumed:,} from an earlier attempt)" if summary["n_resumed"] else ""
    facts = {
        "output": "{output}",
        "rows": "{n_rows:,}" + resumed,
        "files": "{n_files:,}",
        "nulls": "{n_nulls:,}",
        "infinities": "{n_infinite:,}",
        "unseen categories": "{n_unseen:,}",
        "fingerprint": "{fingerprint}",
    }
    out.facts({name: text.format_map(summary) for name, text in facts.items()})
    counts = sorted(summary["class_counts"].items(), key=lambda item: -item[1])
    title = "Predicted classes" if len(counts) <= _LISTED else f"The {_LISTED} most predicted classes"
    out.table(title, ["class", "rows"], [(label, f"{count:,}") for label, count in counts[:_LISTED]])
