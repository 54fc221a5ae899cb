"""Each job of the sweep as a user of pandas and scikit-learn would write it. `data` is a frame or a path."""

import math
import pickle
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


def save(model) -> None:
    MODEL.write_bytes(pickle.dumps(model))


def load():
    return pickle.loads(MODEL.read_bytes())


def score_file(model, path: Path) -> None:
    predictions = model.predict(split(path)[0])
    pd.DataFrame({"prediction": predictions}).to_parquet(SCRATCH / "sweep-peer.parquet")
