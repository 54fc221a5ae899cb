"""Labels, weights and groups, from any container to checked arrays."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from sklearn.exceptions import DataConversionWarning

from dsub_dask.data.schema import is_text
from dsub_dask.errors import DsubError, check_number, suggest
from dsub_dask.limits import MAX_CLASSES
from dsub_dask.methods.portable import ordered_sum


def as_arrow(values: Any, what: str, n_rows: int) -> pa.ChunkedArray:
    """One value for each row as a plain Arrow column, with NaN as null."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _vector(np.asarray(values, object if isinstance(values, list | tuple) else None), what)
        try:
            values = pa.array(values, from_pandas=True)
        except pa.ArrowException as error:
            raise DsubError(f"Unknown label type: {what} must hold values of one type ({error})") from error
    column = plain_column(values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))
    if len(column) != n_rows:
        raise DsubError(f"{what} has {len(column):,} values, but X has {n_rows:,} rows")
    n_null = pc.sum(column.is_null(nan_is_null=True)).as_py()
    if n_null:
        raise DsubError(f"{what} is null or NaN in {n_null:,} of {n_rows:,} rows; fill or drop those rows")
    return column


def plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without an extension type, such as UUID, or a dictionary: few of Arrow's functions take those."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        plain = pa.large_string() if is_text(column.type.value_type) else column.type.value_type
        column = pa.chunked_array([c.dictionary.cast(plain).take(c.indices) for c in column.chunks], plain)
    return column


def _vector(values: np.ndarray, what: str) -> np.ndarray:
    if values.ndim == 2 and values.shape[1] == 1 and what == "y":
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return values[:, 0]
    if values.ndim != 1:
        raise DsubError(
            f"{what} should be a 1d array with one value for each row, not of shape {values.shape}"
        )
    return values


def label_codes(column: pa.ChunkedArray, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, in their own type, and each row's position among them (int32)."""
    if "binary" in str(column.type) or pa.types.is_time(column.type) or getattr(column.type, "tz", None):
        raise _unknown_type(column, what)
    return _distinct_codes(column, what)


def group_codes(column: pa.ChunkedArray, what: str) -> np.ndarray:
    return _distinct_codes(column, what)[1]


def _unknown_type(column: pa.ChunkedArray, what: str) -> DsubError:
    return DsubError(f"Unknown label type: {what} is {column.type}; use text, integers or booleans")


def _distinct_codes(column: pa.ChunkedArray, what: str) -> tuple[np.ndarray, np.ndarray]:
    types = pa.types
    if types.is_nested(column.type):
        raise _unknown_type(column, what)
    if is_text(column.type):
        column = column.cast(pa.large_string())
    elif types.is_decimal(column.type) or types.is_float16(column.type):
        column = column.cast(pa.float64())
    if types.is_floating(column.type):
        column = pc.add(column, pa.scalar(0, column.type))  # -0.0 becomes 0.0
    values = pc.unique(column).sort()
    codes = pc.index_in(column, values).to_numpy().astype(np.int32)
    return values.to_numpy(zero_copy_only=False).copy(), codes


def class_codes(column: pa.ChunkedArray, what: str) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = label_codes(column, what)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise DsubError(f"{what} contains infinity, which cannot be a class")
    if classes.dtype.kind == "f" and (classes != np.floor(classes)).any():
        raise DsubError(
            f"Unknown label type: {what} is continuous, with {len(classes):,} distinct values; "
            "a classifier needs classes, so bin it or choose another column"
        )
    if len(classes) > MAX_CLASSES:
        raise DsubError(
            f"{what} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}; is it an identifier?"
        )
    if len(classes) < 2:
        raise DsubError(f"{what} has only one class, {classes.tolist()[0]!r}; fitting needs at least two")
    return classes, codes


def row_weights(column: pa.ChunkedArray, what: str) -> np.ndarray:
    types = pa.types
    if not any(
        test(column.type)
        for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    ):
        raise DsubError(f"{what} must be numeric, not {column.type}")
    weights = column.cast(pa.float64(), safe=False).to_numpy().copy()
    if not ((weights >= 0) & (weights < 1e50)).all():
        raise DsubError(f"{what} must be finite and not negative")
    return weights


def written(label: Any) -> str:
    """One spelling for a number or boolean, however a folder's name or a command line gives it."""
    text = str(label).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The factor for each class's rows, given the weight that each class has so far."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        present = totals > 0
        return ordered_sum(totals) / max(1, present.sum()) / np.where(present, totals, 1)
    if not isinstance(class_weight, Mapping):
        raise DsubError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}")
    labels = classes.tolist()
    # The command line can only give text, so a label is also found by how it is written.
    places = {str(label): place for place, label in enumerate(labels)} | {v: i for i, v in enumerate(labels)}
    if classes.dtype.kind in "biuf":
        by_text = {written(label): place for place, label in enumerate(labels)}
        places |= {key: by_text[written(key)] for key in class_weight if written(key) in by_text}
    factors, unknown = np.ones(len(classes)), [label for label in class_weight if label not in places]
    named = [places[label] for label in class_weight if label in places]
    # A fold of a cross-validation may lack a class, which is harmless if all the others are named.
    if unknown and len(named) < len(classes):
        raise DsubError(
            f"class_weight names {unknown[0]!r}, which is not a class{suggest(unknown[0], map(str, labels))}"
        )
    weights = {
        label: check_number(f"class_weight of {label!r}", w, 0, 1e50) for label, w in class_weight.items()
    }
    factors[named] = [weight for label, weight in weights.items() if label in places]
    return factors
