"""Every learner against `BaggingClassifier` with the matching scikit-learn learner, k and n.

Each side reads the same Parquet file, fits, and predicts a fifth as many new rows; ours includes quality
scoring and selection. Cases: a learner's name, wrapped, or kernels (the `accuracy` measure alone).
Set DSUB_BENCH_SHARE to 0.5 for n = d/2; the default is max_features="auto".
"""

import os
import warnings
from functools import partial

from fitting import cross_validate_columns
from harness import best_time, chosen, read_arrays, report, train_and_test
from peers import bagging, peer_learner
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from dsub_dask import DeterministicSubspaceClassifier, feature_quality
from dsub_dask.methods.sizes import subspace_size

SHAPES = ((10_000, 1_000), (200, 10_000))
MAX_FEATURES = float(os.environ.get("DSUB_BENCH_SHARE", 0)) or "auto"
LINEAR = ("ridge", "logistic", "svm", "lda")

# The loop's time grows with the columns alone, so it runs on this share of them and is scaled up.
LOOP_SHARE = 10


def compare(title, ours, peer, shape, target):
    train, test = train_and_test(*shape, n_test=shape[0] // 5)
    our_time, our_score = best_time(lambda: ours.fit(train, "y").score(test, "y"), patience=12)
    peer_time, peer_score = best_time(lambda: peer.fit(*read_arrays(train)).score(*read_arrays(test)))
    note = f"accuracy {our_score:.3f} against {peer_score:.3f}"
    report(
        f"{title}, {shape[0]:,} x {shape[1]:,}, n = {ours.max_features_}", our_time, peer_time, target, note
    )


def ensemble(estimator):
    return DeterministicSubspaceClassifier(estimator, 50, MAX_FEATURES, alpha=0.5)


def learner(name):
    for shape in SHAPES:
        n = subspace_size(MAX_FEATURES, shape[1])
        peer = make_pipeline(StandardScaler(), bagging(peer_learner(name, n, shape[0]), n))
        compare(name, ensemble(name), peer, shape, 5 if name in LINEAR else 2)


def wrapped():
    for estimator in (DecisionTreeClassifier(max_depth=4), KNeighborsClassifier()):
        for shape in SHAPES:
            peer = bagging(estimator, subspace_size(MAX_FEATURES, shape[1]))
            compare(
                f"wrapped {type(estimator).__name__}", ensemble(estimator), peer, shape, round(1 / 1.1, 2)
            )


def kernels():
    for name in ("knn", "parzen", "kde", "gmm", "qda", *LINEAR):
        for shape in SHAPES:
            path, _ = train_and_test(*shape, n_test=shape[0] // 5)
            ours, _ = best_time(partial(feature_quality, path, "y", "accuracy", name), patience=8)
            X, y = read_arrays(path)
            share = LOOP_SHARE * (10 if name == "kde" and shape[0] > 1000 else 1)
            columns = StandardScaler().fit_transform(X[:, ::share])
            peer, _ = best_time(
                partial(cross_validate_columns, peer_learner(name, 1, shape[0]), columns, y), 2, 2
            )
            title = f"accuracy quality, {name}, {shape[0]:,} x {shape[1]:,}"
            report(
                title,
                ours,
                peer * share,
                5 if name in ("kde", "gmm") else 20,
                f"peer from 1/{share} of the columns",
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = ("tree", "nb", "knn", "parzen", "kde", "gmm", "qda", *LINEAR)
    chosen({name: partial(learner, name) for name in names} | {"wrapped": wrapped, "kernels": kernels})
