"""Tell what a file is, by its name or its first bytes."""

import re

import fsspec

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
TEXT_TABLE = re.compile(r"\.(csv|tsv)(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
OTHER_TABLE = re.compile(r"\.(jsonl|ndjson|orc|avro|feather|arrow|xlsx|parquet\.(gz|zip))$", re.IGNORECASE)

_STARTS = {
    "Parquet": re.compile(rb"PAR[1E]"),
    "model": re.compile(rb"PK\x03\x04.{26}manifest\.json", re.DOTALL),  # The zip's first entry.
    "report": re.compile(rb"\s*<!DOCTYPE html>"),
}


def file_kind(filesystem: fsspec.AbstractFileSystem, location: str) -> str | None:
    """A key of `_STARTS`; None for another file, a folder, a glob or a missing file."""
    if not (filesystem.isfile(location) and filesystem.size(location)):
        return None
    start = filesystem.cat_file(location, start=0, end=64)
    return next((kind for kind, pattern in _STARTS.items() if pattern.match(start)), None)
