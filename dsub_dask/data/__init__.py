"""Tables from Parquet or memory, as blocks of columns."""
