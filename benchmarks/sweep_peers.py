"""Each job of the sweep as a user of pandas and scikit-learn would write it. `data` is a frame or a path."""

import math
import pickle
import tempfile
from pathlib import Path

import pandas as pd
from harness import CORES, SCRATCH
from peers import bagging, peer_learner
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

MEMBERS = 20
MODEL = SCRATCH / "sweep.pickle"


def split(data):
    frame = data if isinstance(data, pd.DataFrame) else pd.read_parquet(data)
    return frame.drop(columns="y"), frame["y"].to_numpy()


def preparation(X, for_trees: bool) -> list:
    """Only the steps that this table needs."""
    steps = []
    if text := X.columns[[not pd.api.types.is_numeric_dtype(kind) for kind in X.dtypes]].tolist():
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        encoder = codes if for_trees else OneHotEncoder(sparse_output=False, handle_unknown="ignore")
        steps.append(make_column_transformer((encoder, text), remainder="passthrough"))
    if not for_trees:
        steps += [SimpleImputer()] * bool(X.isna().any(axis=None)) + [StandardScaler()]
    return steps


def ensemble(X, y, learner: str = "tree"):
    """Members get the share of the columns that ours get."""
    d = X.shape[1]
    n = int(min(d / 2, 4 * math.sqrt(d)))
    members = bagging(peer_learner(learner, n, len(y), len(set(y))), n / d, MEMBERS)
    return make_pipeline(*preparation(X, learner == "tree"), members)


def fit(data, learner: str = "tree"):
    X, y = split(data)
    return ensemble(X, y, learner).fit(X, y)


def forest(data):
    from sklearn.ensemble import RandomForestClassifier

    X, y = split(data)
    return make_pipeline(*preparation(X, True), RandomForestClassifier(n_jobs=CORES)).fit(X, y)


def numbers(data):
    X, y = split(data)
    return make_pipeline(*preparation(X, True), SimpleImputer()).fit_transform(X), y


def rank(data):
    from sklearn.feature_selection import mutual_info_classif

    return mutual_info_classif(*numbers(data), n_jobs=CORES).argsort()


def correlation(data):
    from sklearn.feature_selection import r_regression

    return r_regression(*numbers(data))


def evaluate(data):
    X, y = split(data)
    return cross_val_predict(ensemble(X, y), X, y, cv=3, method="predict_proba")


def tune(data):
    X, y = split(data)
    grid = {"baggingclassifier__estimator__max_depth": [4, 8]}
    return GridSearchCV(ensemble(X, y), grid, cv=2).fit(X, y)


def check(data):
    X, y = split(data)
    return X.dtypes, X.isna().sum(), X.nunique(), pd.Series(y).value_counts()


def shares(model, data):
    return model.predict_proba(split(data)[0])


def votes(model, data):
    X = split(data)[0]
    X, members = model[:-1].transform(X) if len(model) > 1 else X.to_numpy(), model[-1]
    return [
        member.predict(X[:, own])
        for member, own in zip(members.estimators_, members.estimators_features_, strict=True)
    ]


def study(data) -> None:
    """The study's ensembles for `nb`, each fitted on its own, with subspaces that cost nothing to choose."""
    X, y = split(data)
    for _ in range(10 * 3):
        ensemble(X[::2], y[::2], "nb").fit(X[::2], y[::2]).predict(X[1::2])


def demo() -> None:
    """The demo's job with a forest: write shards, fit and score on two workers, and check the result."""
    import dask.dataframe as dd
    import joblib
    from distributed import Client
    from sklearn.datasets import load_digits

    digits = dd.from_pandas(load_digits(as_frame=True).frame.rename(columns={"target": "y"}), npartitions=8)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=2, **loopback):
        digits.partitions[:6].to_parquet(f"{folder}/train")
        digits.partitions[6:].to_parquet(f"{folder}/new")
        with joblib.parallel_config("dask"):
            model = forest(f"{folder}/train")
        save(model)
        new = dd.read_parquet(f"{folder}/new")
        new.map_partitions(
            lambda part: part[["y"]].assign(prediction=model.predict(split(part)[0])),
            meta={"y": int, "prediction": int},
        ).to_parquet(f"{folder}/scored")
        print(pd.read_parquet(f"{folder}/scored").eval("y == prediction").mean())


def save(model) -> None:
    MODEL.write_bytes(pickle.dumps(model))


def load():
    return pickle.loads(MODEL.read_bytes())


def score_file(model, path: Path) -> None:
    predictions = model.predict(split(path)[0])
    pd.DataFrame({"prediction": predictions}).to_parquet(SCRATCH / "sweep-peer.parquet")
