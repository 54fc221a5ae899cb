"""Saving and loading an ensemble."""

import os
import re
from typing import Any

import numpy as np

from dsub_dask.credentials import public_url
from dsub_dask.errors import DsubError, ModelFileError
from dsub_dask.learners.predictor import Arrays, Layout
from dsub_dask.learners.table import predictor_class
from dsub_dask.limits import MAX_CLASSES, MAX_FEATURES
from dsub_dask.model.archive import read_archive, write_archive
from dsub_dask.model.ensemble import VOTINGS, Ensemble
from dsub_dask.model.features import Features, Kind
from dsub_dask.storage.paths import PathLike, locate
from dsub_dask.storage.writing import check_destination, replacing

_MEMBERS = "members/"
_NOTES: dict[str, Any] = {
    "method": str,
    "parameters": dict,
    "learner": str | dict,
    "n_rows": int,
    "left_out": dict,
}


def save_ensemble(ensemble: Ensemble, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
    """Write the model file. If that fails, a file that was there stays whole."""
    if (name := ensemble.predictor.unsavable) is not None:
        raise DsubError(
            f"cannot save members of the class {name}, which do not freeze to arrays; "
            "pickle the model, or use a built-in learner"
        )
    check_destination(path, "model", storage_options)
    with replacing(path, storage_options) as stream:
        write_archive(stream, *describe(ensemble))


def load_ensemble(path: PathLike, storage_options: dict[str, Any] | None = None) -> Ensemble:
    filesystem, location = locate(path, storage_options)
    if not filesystem.isfile(location):
        raise FileNotFoundError(f"there is no model file at {public_url(location)}")
    try:
        with filesystem.open(location, "rb") as stream:
            manifest, arrays = read_archive(stream)
        try:
            return _rebuild(manifest, arrays)
        except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise ModelFileError(f"it is damaged ({error})") from error
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {location}: {error}") from error


def ensemble_of(model: Any, storage_options: dict[str, Any] | None = None) -> Ensemble:
    """That of a model file, a fitted classifier or a finished grid search."""
    if isinstance(model, str | os.PathLike):
        return load_ensemble(model, storage_options)
    ensemble = getattr(getattr(model, "best_estimator_", model), "ensemble_", model)
    if not isinstance(ensemble, Ensemble):
        raise DsubError(
            "model must be a fitted classifier of dsub_dask or the path of a model file; "
            f"this {type(model).__name__} is not fitted, or is neither"
        )
    return ensemble


def describe(ensemble: Ensemble) -> tuple[dict[str, Any], Arrays]:
    """The manifest and the arrays of the model file."""
    classes = ensemble.classes
    manifest = {
        "fingerprint": ensemble.fingerprint,
        "family": ensemble.predictor.family,
        "voting": ensemble.voting,
        "threshold": ensemble.threshold,
        "class_type": "text" if classes.dtype.kind in "OU" else classes.dtype.name,
        "classes": (classes.astype(np.int64) if classes.dtype.kind in "mM" else classes).tolist(),
        "notes": ensemble.notes,
        "columns": ensemble.features.names,
        "categories": {
            str(position): ensemble.categories[position] for position in sorted(ensemble.categories)
        },
    }
    arrays = {
        "column_kinds": ensemble.features.kinds,
        "column_lengths": ensemble.features.lengths,
        "quality": ensemble.quality,
        "inputs": ensemble.inputs,
        "slots": ensemble.layout.slots,
        "sizes": ensemble.layout.sizes,
        "priors": ensemble.priors,
    }
    return manifest, arrays | {_MEMBERS + name: array for name, array in ensemble.predictor.arrays.items()}


def _rebuild(manifest: dict[str, Any], arrays: Arrays) -> Ensemble:
    features = _rebuild_features(manifest["columns"], arrays)
    quality, priors = _vector(arrays, "quality", np.float64), _vector(arrays, "priors", np.float64)
    inputs, slots, sizes = (_vector(arrays, name, np.int64) for name in ("inputs", "slots", "sizes"))
    _require(len(quality) == len(features) and not np.isinf(quality).any(), "quality")
    _require(len(inputs) and (np.diff(inputs) > 0).all() and inputs.min() >= 0, "inputs")
    _require(inputs.max() < len(features) and not np.isnan(quality[inputs]).any(), "inputs")
    _require(
        len(sizes) and ((sizes > 0) & (sizes <= len(slots))).all() and sizes.sum() == len(slots), "sizes"
    )
    _require(((slots >= 0) & (slots < len(inputs))).all(), "slots")
    _require(np.bincount(slots, minlength=len(inputs)).all(), "inputs")

    is_text = manifest["class_type"] == "text"
    classes = np.array(manifest["classes"], object if is_text else manifest["class_type"])
    _require(_is_text_list(manifest["classes"]) if is_text else classes.dtype.kind in "biufmM", "classes")
    _require(classes.shape == priors.shape and 2 <= len(classes) <= MAX_CLASSES, "classes")
    _require(len(set(classes.tolist())) == len(classes) and (classes == classes).all(), "classes")
    _require(((priors >= 0) & (priors <= 1)).all(), "priors")
    threshold = manifest["threshold"]
    _require(threshold is None or (0 <= threshold <= 1 and len(classes) == 2), "threshold")
    _require(manifest["voting"] in VOTINGS, "voting")
    _check_notes(manifest["notes"])

    kinds = features.kinds[features.columns_of(inputs)]
    categories = {int(position): names for position, names in manifest["categories"].items()}
    _require(
        (kinds != Kind.OTHER).all() and sorted(categories) == inputs[kinds == Kind.TEXT].tolist(), "kinds"
    )
    _require(all(names and _is_text_list(names) for names in categories.values()), "categories")
    n_categories = np.zeros(len(inputs), np.int64)
    n_categories[kinds == Kind.TEXT] = [len(categories[position]) for position in sorted(categories)]

    members = {name.removeprefix(_MEMBERS): arrays[name] for name in arrays if name.startswith(_MEMBERS)}
    predictor = predictor_class(manifest["family"])(members, Layout(slots, sizes, n_categories, len(classes)))
    ensemble = Ensemble(
        features,
        quality,
        inputs,
        categories,
        classes,
        priors,
        predictor,
        manifest["voting"],
        threshold,
        manifest["notes"],
    )
    _require(ensemble.fingerprint == manifest["fingerprint"], "fingerprint")
    return ensemble


def _check_notes(notes: Any) -> None:
    """The notes that every model has. Prediction reads none, but summaries and `load` do."""
    for name, kind in _NOTES.items():
        _require(isinstance(notes[name], kind), f"notes/{name}")
    if isinstance(learner := notes["learner"], dict):
        _require(isinstance(learner["learner"], str) and isinstance(learner["parameters"], dict), "learner")
    _require(_is_text_list(list(notes["left_out"].values())), "notes/left_out")
    _require(isinstance(notes.get("alpha"), int | float | None), "notes/alpha")


def _rebuild_features(names: Any, arrays: Arrays) -> Features:
    kinds, lengths = _vector(arrays, "column_kinds", np.uint8), _vector(arrays, "column_lengths", np.int64)
    _require(len(kinds) == len(lengths) and (kinds <= max(Kind)).all(), "column_kinds")
    _require(((lengths >= 0) & (lengths <= MAX_FEATURES)).all(), "column_lengths")
    _require(
        names is None or (_is_text_list(names) and len(set(names)) == len(names) == len(kinds)), "columns"
    )
    return Features(names, kinds, lengths)


def _vector(arrays: Arrays, name: str, dtype: type) -> np.ndarray:
    _require(arrays[name].dtype == dtype and arrays[name].ndim == 1, name)
    return arrays[name]


def _is_text_list(value: Any) -> bool:
    # JSON can spell a lone surrogate, which is not text: UTF-8, and so Arrow, cannot hold it.
    is_strings = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return is_strings and not re.search("[\ud800-\udfff]", "".join(value))


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"{part!r} does not fit the rest of the model")
