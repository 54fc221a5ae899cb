"""Open a model file as a fitted classifier."""

from pkgutil import resolve_name
from typing import Any

from dsub_dask.errors import ModelFileError, check_choice
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.parameters import from_json
from dsub_dask.model.file import load_ensemble
from dsub_dask.storage.paths import PathLike

METHODS = {
    "ds": "deterministic:DeterministicSubspaceClassifier",
    "random": "random:RandomSubspaceClassifier",
    "rase": "rase:RaSEClassifier",
}


def method_class(method: str) -> type[SubspaceClassifier]:
    return resolve_name(f"{__package__}.{METHODS[check_choice('method', method, METHODS)]}")


def load(path: PathLike, storage_options: dict[str, Any] | None = None) -> SubspaceClassifier:
    """Open a model that `save` or ``dsub-dask fit`` wrote. No code in the file is run.

    Raises
    ------
    DsubError
        If the file is damaged, too large, or written by a newer release.
    """
    ensemble = load_ensemble(path, storage_options)
    try:
        parameters = {name: from_json(value) for name, value in ensemble.notes["parameters"].items()}
        model = method_class(ensemble.notes["method"])(**parameters)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"cannot load {path}: its record of the parameters is damaged ({error})"
        ) from error
    model.ensemble_ = ensemble
    return model
