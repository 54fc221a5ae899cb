"""Find a model's inputs in a new table, and encode them as the fit did."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dsub_dask.data.dataset import choose_features
from dsub_dask.data.encoding import Block, parse_texts, text_array
from dsub_dask.data.schema import KIND_NAMES, UNTYPED, Schema, storage_for
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.model.ensemble import Categories, Ensemble
from dsub_dask.model.features import Features, Kind


@dataclass(frozen=True, eq=False)
class Binding:
    """Where a table keeps a model's inputs, and the categories that the text ones had.

    `parsed` has the kind, by place, of each input that the table has only as text in folders' names.
    """

    positions: np.ndarray
    categories: dict[int, pa.Array]
    parsed: dict[int, Kind]

    def encode(self, block: Block) -> int:
        """Bring a block of the inputs to the model's codes; return the number of unseen values."""
        for place, kind in self.parsed.items():
            block.parse(place, kind)
        return block.recode(self.categories)

    def take(self, places: np.ndarray) -> Binding:
        def among[Value](by_place: dict[int, Value]) -> dict[int, Value]:
            return {at: by_place[place] for at, place in enumerate(places.tolist()) if place in by_place}

        return Binding(self.positions[places], among(self.categories), among(self.parsed))


def known_categories(features: np.ndarray, categories: Categories) -> dict[int, pa.Array]:
    """The categories of the text ones among `features`, by place."""
    places = np.flatnonzero(np.isin(features, list(categories))).tolist() if categories else []
    return {place: text_array(categories[int(features[place])]) for place in places}


def bind(ensemble: Ensemble, table: Table, model_name: str = "the model") -> Binding:
    """By name where both sides have names, so that only the columns used are needed; else by position."""
    fitted, schema, inputs = ensemble.features, table.schema, ensemble.inputs
    columns = fitted.columns_of(inputs)
    if fitted.names is None or schema.names is None:
        offered = _offered_positions(table)
        if len(offered) != len(fitted):
            raise DsubError(
                f"{table.origin} has {len(offered)} features, but {model_name} is expecting {len(fitted)} "
                "features as input; one side has no column names, so they are matched by position"
            )
        positions = offered[inputs]
        found = schema.columns_of(positions)
    else:
        names = [fitted.names[column] for column in columns.tolist()]
        found = np.array([schema.index.get(name, -1) for name in names], np.int64)
        for place in np.flatnonzero(found < 0):
            schema.find(
                names[place],
                f"the model uses it; {len(set(columns[found < 0]))} missing in all",
                table.origin,
            )
        table.require(found)
        schema = _shape_null_lists(table, found, fitted.lengths[columns])
        for place in np.flatnonzero(schema.lengths[found] != fitted.lengths[columns]):
            raise DsubError(
                f"column {names[place]!r} of {table.origin} has {_shape(schema, found[place])}, "
                f"but the model was fitted on {_shape(fitted, columns[place])}"
            )
        positions = schema.starts[found] + inputs - fitted.starts[columns]
    have, want = schema.kinds[found], fitted.kinds[columns]
    parsed: dict[int, Kind] = {}
    for place in np.flatnonzero((have != want) & (have != UNTYPED)):
        if have[place] == Kind.TEXT and _can_parse(table.folder_texts(found[place]), want[place]):
            parsed[int(place)] = Kind(want[place])
            table.schema.storage[found[place]] = storage_for(np.dtype(np.float64))
        # Writers give a column of nothing but nulls any type, whatever it held before.
        elif have[place] == Kind.OTHER or not np.isnan(table.read(positions[place : place + 1]).values).all():
            raise DsubError(
                f"column {fitted.labels(inputs[place : place + 1])[0]!r} of {table.origin} is "
                f"{KIND_NAMES[have[place]]}, but was {KIND_NAMES[want[place]]} in fitting; convert it"
            )
    return Binding(positions, known_categories(inputs, ensemble.categories), parsed)


def _offered_positions(table: Table) -> np.ndarray:
    """The features that a fit would take from the table."""
    return (
        np.arange(len(table.schema))
        if table.schema.names is None
        else choose_features(table, [])[0].positions
    )


def _can_parse(texts: list[str | None] | None, kind: Kind) -> bool:
    try:
        parse_texts(pa.array(texts or [], pa.large_string()), kind)
    except pa.ArrowInvalid:
        return False
    return texts is not None


def _shape_null_lists(table: Table, found: np.ndarray, lengths: np.ndarray) -> Schema:
    """A column of only nulls, or of no rows, cannot show its lists' length; it takes the model's."""
    schema = table.schema
    if (blank := (schema.kinds[found] == UNTYPED) & (lengths > 0)).any():
        table.schema = replace(schema, lengths=schema.lengths.copy())
        table.schema.lengths[found[blank]] = lengths[blank]
    return table.schema


def _shape(features: Features, column: int) -> str:
    if features.kinds[column] == Kind.OTHER:
        return "nested or binary values, or lists of several lengths"
    return f"lists of {features.lengths[column]} numbers" if features.lengths[column] else "single values"
