"""Where each learner and predictor lives. They are imported on first use, so a run loads only its own."""

from pkgutil import resolve_name

from dsub_dask.errors import check_choice
lazy from dsub_dask.learners.base import Learner
lazy from dsub_dask.learners.predictor import Predictor

# The classes' names in `dsub_dask.learners`.
LEARNERS = {
    "tree": "Tree",
    "nb": "NaiveBayes",
    "knn": "KNN",
    "parzen": "Parzen",
    "kde": "KDE",
    "svm": "SVM",
    "ridge": "Ridge",
    "logistic": "Logistic",
    "lda": "LDA",
    "qda": "QDA",
    "gmm": "GMM",
}

# A model file names its predictor by these keys.
FAMILIES = {
    "tree": "tree.predictor:TreePredictor",
    "bayes": "bayes.predictor:BayesPredictor",
    "neighbours": "neighbours.predictor:NeighboursPredictor",
    "linear": "linear.predictor:LinearPredictor",
    "gaussian": "gaussian.predictor:GaussianPredictor",
}


def learner_class(name: str) -> type[Learner]:
    return resolve_name(f"{__package__}:{LEARNERS[check_choice('estimator', name, LEARNERS)]}")


def predictor_class(family: str) -> type[Predictor]:
    return resolve_name(f"{__package__}.{FAMILIES[family]}")
