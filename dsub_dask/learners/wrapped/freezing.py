"""Fitted estimators of the common classes, rewritten as the arrays of our own predictors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from dsub_dask.errors import ModelFileError
from dsub_dask.learners.gaussian import predictor as gaussian
from dsub_dask.learners.gaussian.arrays import log_height, member_arrays, share_deviations
from dsub_dask.learners.linear import predictor as linear
from dsub_dask.learners.predictor import Arrays, Layout, Predictor, join_arrays
from dsub_dask.learners.table import predictor_class
from dsub_dask.learners.wrapped.member import FittedMember
from dsub_dask.methods.portable import logs, ordered_sum
from dsub_dask.methods.runs import ranges

# A tree's test of a text column becomes a list of codes. One member's lists may hold this many in all.
_MOST_LISTED_CODES = 1 << 22


class _InexpressibleError(Exception):
    """Our arrays cannot hold this member."""


def has_own_family(estimator: Any) -> bool:
    return type(estimator) in _CONVERSIONS  # The exact class, since a subclass may predict in another way.


def as_own_family(estimator: Any, arrays: Arrays, layout: Layout) -> Predictor | None:
    """A predictor that answers as the fitted ``members`` do, or None if there is no such one."""
    if not has_own_family(estimator):
        return None
    family, convert = _CONVERSIONS[type(estimator)]
    try:
        parts = [
            convert(member, layout.n_categories[inputs], layout.n_classes)
            for member, inputs in zip(arrays["members"], layout.subspaces(), strict=True)
        ]
        joined = {**join_arrays(parts), "importances": arrays["importances"]}
        if family == "gaussian":
            joined = share_deviations(joined, layout)
        return predictor_class(family)(joined, layout)
    except _InexpressibleError, ModelFileError:  # The predictor refuses figures that are not finite.
        return None


def _by_class(member: FittedMember, values: Any, n_classes: int) -> np.ndarray:
    """`values`, whose last axis runs over the classes that the member saw, with zeros for the others."""
    spread = np.zeros((*np.shape(values)[:-1], n_classes))
    spread[..., member.classes] = values
    return spread


def _tree(member: FittedMember, n_categories: np.ndarray, n_classes: int) -> Arrays:
    if member.estimator is None:
        low = high = tested = nulls_high = np.zeros(1, np.int64)
        thresholds, shares = np.zeros(1), np.ones((1, 1))
    else:
        tree = member.estimator.tree_
        low, high, tested, shares = tree.children_left, tree.children_right, tree.feature, tree.value[:, 0]
        thresholds, nulls_high = _in_float64(tree.threshold), tree.missing_go_to_left == 0
    # The root, then each parent's two children side by side.
    is_parent = low > 0
    order = np.append(0, np.column_stack([low, high])[is_parent])
    children = np.where(is_parent, 2 * np.cumsum(is_parent) - 1, 0)[order]
    is_parent, tested, thresholds = is_parent[order], tested[order], thresholds[order]
    nulls_high, shares = nulls_high[order], shares[order]
    if not member.encoding.keeps_nulls:
        nulls_high = member.encoding.terms.centre[tested * is_parent] > thresholds

    n_codes = n_categories[tested * is_parent] * is_parent
    n_low = np.clip(np.floor(thresholds) + 1, 0, n_codes).astype(np.int64)
    counts = np.where(nulls_high, n_low, n_codes - n_low)
    if counts.sum() > _MOST_LISTED_CODES:
        raise _InexpressibleError("the tree tests too many categories")
    firsts = np.where(nulls_high, 0, n_low)
    mixed = ~is_parent & (np.count_nonzero(shares, axis=1) > 1)
    return {
        "node_counts": np.array([len(order)], np.int64),
        "children": children.astype(np.int32),
        "subjects": np.where(is_parent, tested, member.classes[shares.argmax(axis=1)]).astype(np.int32),
        "thresholds": np.where(is_parent, thresholds, 0.0),
        "nulls_high": (nulls_high * is_parent).astype(np.uint8),
        "category_counts": counts.astype(np.int32),
        "categories": ranges(firsts, counts).astype(np.int32),
        "mixed": mixed.astype(np.uint8),
        "mixtures": _by_class(member, shares[mixed], n_classes),
    }


def _in_float64(thresholds: np.ndarray) -> np.ndarray:
    """The highest float64 that is at most each threshold once rounded to float32, as the trees compare."""
    # An infinite threshold parts the nulls from all numbers.
    bounded = np.minimum(thresholds, np.nextafter(np.finfo(np.float32).max, np.float32(0)))
    nearest = bounded.astype(np.float32)
    below = np.where(nearest > bounded, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    highest = np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
    return np.where(np.isinf(thresholds), np.finfo(np.float64).max, highest)


def _linear(member: FittedMember, n_categories: np.ndarray, n_classes: int) -> Arrays:
    fitted, terms = member.estimator, member.encoding.terms
    coefficients, intercepts = np.zeros((len(terms), n_classes)), np.zeros(n_classes)
    if fitted is not None:
        # Of two classes, only the second has a score.
        scored = member.classes[-linear.n_outputs(len(member.classes)) :]
        coefficients[:, scored], intercepts[scored] = np.atleast_2d(fitted.coef_).T, fitted.intercept_
        intercepts += ordered_sum(coefficients * terms.centre[:, None])
    outputs = linear.n_outputs(n_classes)
    return {
        "term_counts": terms.counts,
        "category": terms.category,
        "centre": terms.centre,
        "coefficients": coefficients[:, -outputs:],
        "intercepts": intercepts[None, -outputs:],
        "known_classes": _by_class(member, [1], n_classes)[None] > 0,
        "links": np.array([_link(fitted, len(member.classes))], np.int64),
    }


def _link(fitted: Any, n_seen: int) -> int:
    if not hasattr(fitted, "predict_proba"):
        return linear.HARD_VOTE
    if not isinstance(fitted, SGDClassifier):
        return linear.SOFTMAX
    if fitted.loss == "modified_huber":
        raise _InexpressibleError("no link gives these probabilities")
    return linear.ONE_VS_REST if n_seen > 2 else linear.SOFTMAX


def _gaussian(member: FittedMember, n_categories: np.ndarray, n_classes: int) -> Arrays:
    fitted, terms = member.estimator, member.encoding.terms
    shape = len(terms), len(member.classes)
    form, factors = gaussian.DIAGONAL, None
    if fitted is None:
        means, steepness, priors, heights = np.zeros(shape), np.zeros(shape), np.ones(1), np.zeros(1)
    elif isinstance(fitted, GaussianNB):
        means, priors, variances = fitted.theta_.T, fitted.class_prior_, fitted.var_.T
        with np.errstate(divide="ignore"):
            steepness, heights = np.sqrt(0.5 / variances), -0.5 * ordered_sum(logs(variances))
    else:
        means, priors, steepness = fitted.means_.T, fitted.priors_, np.full(shape, np.sqrt(0.5))
        form, factors = gaussian.FULL, [np.empty((0, 0))] * n_classes
        for c, axes, variances in zip(member.classes, fitted.rotations_, fitted.scalings_, strict=True):
            # QR gives the Cholesky factor without forming the covariance, which would square its condition.
            upper = np.asarray(np.linalg.qr((axes * np.sqrt(variances)).T, mode="r"))
            factors[c] = upper.T * np.sign(upper.diagonal())
        heights = np.array([log_height(factors[c]) for c in member.classes])
    figures = (
        _by_class(member, x, n_classes) for x in (means - terms.centre[:, None], steepness, priors, heights)
    )
    means, steepness, priors, heights = figures
    return member_arrays(terms, means, steepness, priors, heights, np.zeros(len(terms)), form, factors)


_CONVERSIONS: dict[type, tuple[str, Callable[[FittedMember, np.ndarray, int], Arrays]]] = {
    DecisionTreeClassifier: ("tree", _tree),
    ExtraTreeClassifier: ("tree", _tree),
    LinearDiscriminantAnalysis: ("linear", _linear),
    LinearSVC: ("linear", _linear),
    LogisticRegression: ("linear", _linear),
    Perceptron: ("linear", _linear),
    RidgeClassifier: ("linear", _linear),
    SGDClassifier: ("linear", _linear),
    GaussianNB: ("gaussian", _gaussian),
    QuadraticDiscriminantAnalysis: ("gaussian", _gaussian),
}
