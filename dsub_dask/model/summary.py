"""An ensemble's main facts, as JSON values."""

from typing import Any

import numpy as np

from dsub_dask.model.archive import FORMAT_VERSION
from dsub_dask.model.ensemble import Ensemble


def class_labels(classes: np.ndarray) -> list[Any]:
    """The classes as JSON values; dates and times become text."""
    return (classes.astype(str) if classes.dtype.kind in "mM" else classes).tolist()


def summarise(ensemble: Ensemble, top: int = 10) -> dict[str, Any]:
    notes, layout = ensemble.notes, ensemble.layout
    learner = notes["learner"]
    importances = ensemble.importances()[ensemble.inputs]
    best = np.argsort(-importances, kind="stable")[:top]
    holders = np.bincount(np.concatenate([np.unique(subspace) for subspace in layout.subspaces()]))
    quality = ensemble.quality[ensemble.inputs]
    measured = bool(np.nan_to_num(ensemble.quality).any())
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": ensemble.fingerprint,
        "method": notes["method"],
        "learner": learner["learner"] if isinstance(learner, dict) else learner,
        "learner_parameters": learner["parameters"] if isinstance(learner, dict) else {},
        "n_estimators": layout.n_members,
        "max_features": int(layout.sizes.max()),
        "alpha": notes.get("alpha"),
        "voting": ensemble.voting,
        "parameters": notes["parameters"],
        "n_rows": notes["n_rows"],
        "n_features": len(ensemble.features),
        "n_usable": int(np.count_nonzero(~np.isnan(ensemble.quality))),
        "n_used": layout.n_inputs,
        "classes": class_labels(ensemble.classes),
        "left_out": notes["left_out"],
        "holds_training_rows": bool(ensemble.predictor.holds_rows),
        "top_features": [
            {
                "feature": name,
                "importance": float(importances[place]),
                "quality": float(quality[place]) if measured else None,
                "members": int(holders[place]),
            }
            for place, name in zip(best, ensemble.features.labels(ensemble.inputs[best]), strict=True)
        ],
    }
