"""Data frames of results as JSON."""

from typing import Any

import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as JSON values, with None for NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
