"""The scikit-learn counterparts of our learners and ensembles."""

from harness import CORES
from peers_gaussian import MixtureClassifier
from peers_neighbours import KDEPeer, ParzenPeer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier


def peer_learner(name, n=1, n_rows=1000, n_classes=3):
    # scikit-learn's plain QDA refuses more columns than a class has rows.
    shrinkage = {"solver": "eigen", "shrinkage": 0.5} if n_classes * n >= n_rows else {"reg_param": 1e-3}
    return {
        "tree": DecisionTreeClassifier(),
        "nb": GaussianNB(),
        "knn": KNeighborsClassifier(),
        "parzen": ParzenPeer(),
        "kde": KDEPeer(),
        "gmm": MixtureClassifier(),
        "qda": QuadraticDiscriminantAnalysis(**shrinkage),
        "ridge": RidgeClassifier(0.1 * n + 1),
        "logistic": LogisticRegression(),
        "svm": LinearSVC(),
        "lda": LinearDiscriminantAnalysis(),
    }[name]


def bagging(estimator, n, k=50):
    return BaggingClassifier(estimator, k, max_features=n, bootstrap=False, n_jobs=CORES, random_state=0)
