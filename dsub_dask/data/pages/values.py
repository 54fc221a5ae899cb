"""Decode the values of data pages: plain or by dictionary, with or without nulls."""

import numpy as np

from dsub_dask.data.pages.thrift import read_varint
from dsub_dask.methods.kernel import kernel

INT32, INT64, FLOAT, DOUBLE = 1, 2, 4, 5

# The columns of a `pages` array. A page's body starts at START of the stored bytes, or else (-1) is next
# in the unpacked ones. The null flags of a version 2 page are stored apart; in version 1 (-1) they lead.
CHUNK, FORM, N_VALUES, START, N_BYTES, FLAGS_START, FLAGS_STOP, N_NULLS = range(8)

# The forms of a page.
DICTIONARY, PLAIN, INDICES = range(3)


@kernel
def _little_endian(data: np.ndarray, at: int) -> int:
    i, one = np.uint64(at), np.uint64(1)
    low = np.int64(data[i]) | np.int64(data[i + one]) << 8
    return int(low | np.int64(data[i + one + one]) << 16 | np.int64(data[i + one + one + one]) << 24)


@kernel
def _read_plain(data: np.ndarray, physical: int, out: np.ndarray) -> bool:
    width = 4 if physical in (INT32, FLOAT) else 8
    if len(data) != width * len(out):
        return False
    for i in range(len(out)):
        bits = _little_endian(data, width * i)
        if width == 8:
            bits |= _little_endian(data, width * i + 4) << 32
            out[i] = np.int64(bits).view(np.float64) if physical == DOUBLE else np.float64(bits)
        else:
            out[i] = (
                np.float64(np.int32(bits).view(np.float32))
                if physical == FLOAT
                else np.float64(np.int32(bits))
            )
    return True


@kernel
def _read_runs(data: np.ndarray, n_bits: int, limit: int, out: np.ndarray) -> bool:
    """Fill `out` from Parquet's mix of repeated and bit-packed runs; every value must be below `limit`."""
    at = filled = 0
    while filled < len(out):
        header, at = read_varint(data, at)
        if not 1 < header < 1 << 32 or n_bits > 32:
            return False
        packed = header & 1
        count = min(header >> 1 << 3 * packed, len(out) - filled)
        if at + ((header >> 1) * n_bits if packed else (n_bits + 7) // 8) > len(data):
            return False
        position, bits, n_held, value = at, 0, 0, 0
        for i in range(count):
            if packed or i == 0:
                while n_held < n_bits:
                    bits |= np.int64(data[np.uint64(position)]) << n_held  # type: ignore[assignment]
                    position, n_held = position + 1, n_held + 8
                value = bits & (1 << n_bits) - 1
                bits, n_held = bits >> n_bits, n_held - n_bits
                if value >= limit:
                    return False
            out[np.uint64(filled + i)] = value
        at = at + (header >> 1) * n_bits if packed else position
        filled += count
        if not packed and (bits or count < header >> 1):
            return False
    return at == len(data)


@kernel
def decode_pages(
    stored: np.ndarray,
    unpacked: np.ndarray,
    pages: np.ndarray,
    physical: np.ndarray,
    optional: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Fill one row of `out` for each chunk. False if anything is amiss."""
    n_rows = out.shape[1]
    dictionary, present = np.empty(n_rows), np.empty(n_rows)
    levels, indices = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    at = n_entries = n_complete = 0
    chunk, row = -1, 0
    for page in range(len(pages)):
        if pages[page, CHUNK] != chunk:
            chunk, row, n_entries = pages[page, CHUNK], 0, 0
        start, size, count = pages[page, START], pages[page, N_BYTES], pages[page, N_VALUES]
        body = unpacked[at : at + size] if start < 0 else stored[start : start + size]
        at += size if start < 0 else 0
        if not 0 <= count <= n_rows - row:
            return False
        if pages[page, FORM] == DICTIONARY:
            n_entries = count
            if not _read_plain(body, physical[chunk], dictionary[:count]):
                return False
            continue
        n_present = count
        if optional[chunk]:
            flags = stored[pages[page, FLAGS_START] : pages[page, FLAGS_STOP]]
            if pages[page, FLAGS_START] < 0:
                end = 4 + _little_endian(body, 0) if len(body) >= 4 else 0
                flags, body = body[4:end], body[end:]
            if not _read_runs(flags, 1, 2, levels[:count]):
                return False
            n_present = 0
            for i in range(count):
                n_present += levels[i] != 0
        if pages[page, FLAGS_START] >= 0 and pages[page, N_NULLS] != count - n_present:
            return False
        column = out[chunk, row : row + count]
        values = column if n_present == count else present[:n_present]
        if pages[page, FORM] == PLAIN:
            if not _read_plain(body, physical[chunk], values):
                return False
        elif n_present:
            if len(body) == 0 or not _read_runs(body[1:], np.int64(body[0]), n_entries, indices[:n_present]):  # type: ignore[arg-type]
                return False
            for i in range(n_present):
                values[i] = dictionary[indices[i]]
        taken = 0
        for i in range(count if n_present < count else 0):
            column[i] = present[taken] if levels[i] else np.nan
            taken += levels[i] != 0
        row += count
        n_complete += count > 0 and row == n_rows
    return n_complete == len(out)
