"""Where each learner and predictor lives. They are imported on first use, so a run loads only its own."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dsub_dask.errors import check_choice

if TYPE_CHECKING:
    from dsub_dask.learners.base import Learner
    from dsub_dask.learners.predictor import Predictor

LEARNERS = {
    "tree": "tree.learner:Tree",
    "nb": "bayes.learner:NaiveBayes",
    "knn": "neighbours.learner:KNN",
    "parzen": "neighbours.learner:Parzen",
    "kde": "neighbours.learner:KDE",
    "svm": "linear.learner:SVM",
    "ridge": "linear.learner:Ridge",
    "logistic": "linear.learner:Logistic",
    "lda": "linear.learner:LDA",
    "qda": "gaussian.learner:QDA",
    "gmm": "gaussian.learner:GMM",
}

# A model file names its predictor by these keys.
FAMILIES = {
    "tree": "tree.predictor:TreePredictor",
    "bayes": "bayes.predictor:BayesPredictor",
    "neighbours": "neighbours.predictor:NeighboursPredictor",
    "linear": "linear.predictor:LinearPredictor",
    "gaussian": "gaussian.predictor:GaussianPredictor",
}


def learner_class(name: str) -> "type[Learner]":
    return resolve_name(f"{__package__}.{LEARNERS[check_choice('estimator', name, LEARNERS)]}")


def predictor_class(family: str) -> "type[Predictor]":
    return resolve_name(f"{__package__}.{FAMILIES[family]}")
