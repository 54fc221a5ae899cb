"""The errors that users are meant to read, and the parameter checks that raise them."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real

from dsub_dask.credentials import public_url


class DsubError(ValueError):
    """Bad input or a bad parameter. The message is one line that names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(public_url(message))


class ModelFileError(DsubError):
    """A model file that is damaged, too large or written by a newer release."""


def suggest(name: object, names: Iterable[str]) -> str:
    """Return ``"; did you mean 'x'?"`` for the nearest of `names`, or nothing if none is near."""
    by_folded = {known.casefold().strip(): known for known in names}
    wanted = str(name).casefold().strip()
    nearest = [wanted] if wanted in by_folded else difflib.get_close_matches(wanted, by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise DsubError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise DsubError(f"{name} must be a number {bounds}, not {value!r}")
    if not math.isfinite(value):
        raise DsubError(f"{name} must be finite, not {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise DsubError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise DsubError(f"{name} must be one of {listed}, not {value!r}{suggest(value, choices)}")
    return value
