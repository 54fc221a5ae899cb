"""Groups of options that several commands share."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dsub_dask.errors import DsubError
lazy from dsub_dask.data.source import ParquetSource
lazy from dsub_dask.estimators.base import SubspaceClassifier
lazy from dsub_dask.estimators.loading import method_class

Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA...", help="Parquet files, a folder, a glob or a URL.", show_default=False),
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.", show_default=False)]
Label = Annotated[str, typer.Option("--label", metavar="COL", help="The column that holds the classes.")]
Report = Annotated[str | None, typer.Option("--report", metavar="FILE", help="Also write an HTML report.")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each dataclass parameter of `command` to Typer as the options that are its fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: given.annotation
        for name, given in parameters.items()
        if dataclasses.is_dataclass(given.annotation)
    }

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        command(**values)

    options = [given for name, given in parameters.items() if name not in groups]
    options += [field for group in groups.values() for field in inspect.signature(group).parameters.values()]
    keywords = [option.replace(kind=inspect.Parameter.KEYWORD_ONLY) for option in options]
    flat.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flat.__annotations__ = {option.name: option.annotation for option in options}
    return flat


def parse_value(text: str) -> Any:
    """A number, true, false or none if `text` is one; else the text."""
    try:
        return json.loads({"none": "null", "true": "true", "false": "false"}.get(text.lower(), text))
    except ValueError:
        try:
            return float(text)
        except ValueError:
            return text


def parse_pairs(option: str, pairs: list[str] | None, last: bool = False) -> dict[str, str]:
    """``NAME=VALUE`` arguments, cut at the first equals sign, or at the `last`."""
    for pair in pairs or []:
        if "=" not in pair:
            raise DsubError(f"{option} takes NAME=VALUE, not {pair!r}")
    return {
        name: value
        for name, _, value in (p.rpartition("=") if last else p.partition("=") for p in pairs or [])
    }


def _option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@dataclass
class StorageOptions:
    storage_option: Annotated[
        list[str] | None,
        _option(metavar="NAME=VALUE", help="For the fsspec file system of a URL; repeatable."),
    ] = None
    key: Annotated[
        str | None,
        _option("--key", metavar="COL", help="Join files that hold different columns of the same rows."),
    ] = None

    @property
    def storage(self) -> dict[str, Any] | None:
        if any("=" not in pair for pair in self.storage_option or []):  # Not echoed: it may be a secret.
            raise DsubError("--storage-option takes NAME=VALUE")
        pairs = parse_pairs("--storage-option", self.storage_option).items()
        # Only switches and JSON objects are parsed: a key made of digits is still text.
        parsed = {name: parse_value(value) for name, value in pairs}
        return {
            name: parsed[name] if isinstance(parsed[name], bool | dict) else value for name, value in pairs
        } or None

    def source(self, data: list[str]) -> ParquetSource:
        return ParquetSource(data, storage_options=self.storage, key=self.key)


@dataclass
class ColumnOptions(StorageOptions):
    exclude: Annotated[list[str] | None, _option(metavar="COL", help="Not a feature; repeatable.")] = None
    include: Annotated[
        list[str] | None,
        _option(metavar="COL", help="A feature although it looks like an identifier; repeatable."),
    ] = None
    sample_weight: Annotated[
        str | None, _option("--sample-weight", "--weight", metavar="COL", help="The column of row weights.")
    ] = None
    group: Annotated[
        str | None,
        _option("--group", "--groups", metavar="COL", help="Rows with one value here stay in one fold."),
    ] = None

    def source(self, data: list[str]) -> ParquetSource:
        return dataclasses.replace(
            super().source(data), exclude=self.exclude or (), include=self.include or ()
        )


@dataclass
class ModelOptions:
    """One option for each parameter of the classifiers; None leaves the class's own default."""

    method: Annotated[str, _option(metavar="NAME", help="ds (the default), random or rase.")] = "ds"
    estimator: Annotated[
        str | None,
        _option(
            "--estimator",
            "--learner",
            metavar="NAME",
            help="auto, tree, nb, knn, svm, parzen, kde, gmm, ridge, logistic, lda or qda.",
        ),
    ] = None
    param: Annotated[
        list[str] | None, _option(metavar="NAME=VALUE", help="A parameter of the learner; repeatable.")
    ] = None
    n_estimators: Annotated[int | None, _option("--n-estimators", "-k", metavar="K", help="Members.")] = None
    max_features: Annotated[
        str | None,
        _option(metavar="N", help="Features for each member: a count, a share, auto, sqrt or log2."),
    ] = None
    alpha: Annotated[
        str | None, _option("--alpha", metavar="A", help="ds: weight of quality, 0 to 1, or auto.")
    ] = None
    quality: Annotated[
        str | None, _option(metavar="NAME", help="ds: mutual_info, accuracy or correlation.")
    ] = None
    voting: Annotated[str | None, _option(metavar="NAME", help="hard or soft.")] = None
    max_samples: Annotated[
        str | None, _option(metavar="N", help="Rows for each member: a count or a share.")
    ] = None
    class_weight: Annotated[
        list[str] | None, _option(metavar="LABEL=WEIGHT", help="Repeatable; or the word balanced.")
    ] = None
    bootstrap: Annotated[bool | None, typer.Option("--bootstrap", help="random: rows with replacement.")] = (
        None
    )
    bootstrap_features: Annotated[
        bool | None, typer.Option("--bootstrap-features", help="random: features with replacement.")
    ] = None
    random_state: Annotated[int | None, _option(metavar="SEED", help="random, rase: the seed.")] = None
    n_candidates: Annotated[int | None, _option(metavar="N", help="rase: candidates for each member.")] = None
    n_iterations: Annotated[int | None, _option(metavar="N", help="rase: re-weighted rounds.")] = None
    criterion: Annotated[str | None, _option(metavar="NAME", help="rase: auto, ric, bic, loo or cv.")] = None
    initial_weights: Annotated[
        str | None,
        _option(metavar="NAME", help="rase: the first round's draw weights: uniform or a measure."),
    ] = None

    def classifier(self, n_jobs: int, verbose: bool) -> SubspaceClassifier:
        model = method_class(self.method)(n_jobs=n_jobs, verbose=verbose)
        given = {name: value for name, value in vars(self).items() if value is not None}
        for name in ("method", "param"):
            given.pop(name, None)
        for name in sorted(given.keys() - model.get_params().keys()):
            raise DsubError(f"--{name.replace('_', '-')} does not apply to --method {self.method}")
        given |= {
            name: parse_value(given[name]) for name in given.keys() & {"max_features", "alpha", "max_samples"}
        }
        if self.class_weight == ["balanced"]:
            given["class_weight"] = "balanced"
        elif self.class_weight:
            weights = parse_pairs("--class-weight", self.class_weight, last=True)
            given["class_weight"] = {label: parse_value(weight) for label, weight in weights.items()}
        nested = {
            f"estimator__{name}": parse_value(value)
            for name, value in parse_pairs("--param", self.param).items()
        }
        return model.set_params(**given, **nested)
