"""How `fit` and `inspect` describe a model."""

from typing import Any

from dsub_dask.cli.output import Output

_LISTED = 10


def show_model(summary: dict[str, Any], out: Output) -> None:
    """Print the result of `summarise`."""
    learner, classes = summary["learner"], summary["classes"]
    settings = ", ".join(f"{name}={value}" for name, value in summary["learner_parameters"].items())
    more = f" and {len(classes) - _LISTED} more" if len(classes) > _LISTED else ""
    facts = {
        "model": summary["model"],
        "method": summary["method"],
        "learner": f"{learner} ({settings})" if settings else learner,
        "members": f"{summary['n_estimators']}, with up to {summary['max_features']} features each",
        "alpha": summary["alpha"],
        "voting": summary["voting"],
        "rows": f"{summary['n_rows']:,}",
        "features": "{n_features:,} given, {n_usable:,} usable, {n_used:,} used".format_map(summary),
        "classes": ", ".join(map(str, classes[:_LISTED])) + more,
        "fingerprint": summary["fingerprint"],
    }
    out.facts({name: value for name, value in facts.items() if value is not None})
    if summary["top_features"]:
        header = ["feature", "importance", "quality", "members"]
        out.table(
            "Most important features",
            header,
            ([row[name] for name in header] for row in summary["top_features"]),
        )


def note_cautions(summary: dict[str, Any], out: Output) -> None:
    left_out = summary["left_out"]
    for name, reason in list(left_out.items())[:_LISTED]:
        remedy = "" if "nested" in reason else "; --include brings it back"
        out.note(f"column {name!r} was left out: {reason}{remedy}")
    if len(left_out) > _LISTED:
        out.note(f"{len(left_out) - _LISTED} more columns were left out; --json lists them")
    if summary["holds_training_rows"]:
        out.note("this model contains its training rows; share it as you would the data")
