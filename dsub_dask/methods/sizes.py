"""How many members, features and rows the parameters ask for."""

import math
from numbers import Integral

import numpy as np

from dsub_dask.errors import DsubError, check_integer

# The selection keeps a table of every pair of subspaces.
MAX_MEMBERS = 10_000

_FORMULAS = {
    "auto": lambda d: min(d / 2, 4 * math.sqrt(d)),
    "sqrt": math.sqrt,
    "log2": math.log2,
}


def check_member_count(n_estimators: object) -> int:
    count = check_integer("n_estimators", n_estimators)
    if count > MAX_MEMBERS:
        raise DsubError(f"n_estimators is {count:,}, and the limit is {MAX_MEMBERS:,}")
    return count


def _is_count_or_share(name: str, value: object) -> bool:
    if isinstance(value, Integral):
        return check_integer(name, value) > 0
    return isinstance(value, float | np.floating) and bool(0 < value <= 1)


def check_max_samples(max_samples: object) -> None:
    if not (max_samples is None or _is_count_or_share("max_samples", max_samples)):
        raise DsubError(f"max_samples must be a count, or a share above 0 and up to 1.0, not {max_samples!r}")


def check_max_features(max_features: object) -> None:
    is_formula = isinstance(max_features, str) and max_features in _FORMULAS
    if not (is_formula or _is_count_or_share("max_features", max_features)):
        raise DsubError(
            "max_features must be a count, a share above 0 and up to 1.0, 'auto', 'sqrt' or 'log2', "
            f"not {max_features!r}"
        )


def subspace_size(max_features: int | float | str, n_usable: int) -> int:
    """The number of features that `max_features` means among `n_usable`."""
    check_max_features(max_features)
    if n_usable == 0:
        raise DsubError("no feature is usable: every column is constant, all null or left out")
    if isinstance(max_features, Integral):
        if max_features > n_usable:
            raise DsubError(f"max_features is {max_features}, but only {n_usable} feature(s) are usable")
        return int(max_features)
    exact = _FORMULAS[max_features](n_usable) if isinstance(max_features, str) else max_features * n_usable
    return whole_count(exact)


def whole_count(exact: float) -> int:
    """Rounded down, but at least one."""
    return max(1, int(round(exact, 6)))  # 0.29 * 100 is just under 29 in floating point.
