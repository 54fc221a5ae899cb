"""Find column chunks in a file's footer, and read many with one call to the decompressor."""

from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pyarrow as pa

from dsub_dask.data.pages import values
from dsub_dask.data.pages.thrift import ABSENT, field_path, new_stack, read_records, read_varint
from dsub_dask.methods.kernel import kernel

_UNCOMPRESSED, _SNAPPY, _ZSTD = 0, 1, 6
_CODECS = {_SNAPPY: "snappy", _ZSTD: "zstd"}
_OPTIONAL = 1
_PLAIN_INTEGERS = (ABSENT, 11, 12, 15, 16, 17, 18)  # No annotation, uint8, uint16, and int8 to int64.

# Field ids are those of the format's parquet.thrift.
_ELEMENT, _CHUNK = field_path(2), field_path(4, 1)
# Physical type, repetition, converted type, decimal scale, whether an integer is signed.
_ELEMENT_FIELDS = np.array([field_path(2, *ids) for ids in ([1], [3], [6], [10, 5, 1], [10, 10, 2])])
# Codec, size, first data page, dictionary page.
_CHUNK_FIELDS = np.array([field_path(4, 1, 3, field) for field in (4, 7, 9, 11)])
_PAGE_FIELDS = np.array(
    [field_path(field) for field in (1, 2, 3, 4)]
    + [
        field_path(7, 1),
        field_path(7, 2),
        field_path(5, 1),
        field_path(5, 2),
        field_path(8, 1),
        field_path(8, 4),
    ]
    + [field_path(5, 3), field_path(8, 5), field_path(8, 6), field_path(8, 7), field_path(8, 2)]
)
# _ENTRIES, _VALUES_V1 and _VALUES_V2 are each followed by the encoding of what they count.
_TYPE, _UNPACKED, _PACKED, _CHECKSUM, _ENTRIES, _, _VALUES_V1, _, _VALUES_V2, _ = range(10)
_FLAG_ENCODING, _FLAG_BYTES, _NESTING_BYTES, _IS_PACKED, _NULLS = range(10, 15)
_DATA_V1, _DICTIONARY, _DATA_V2 = 0, 2, 3

_SNAPPY_HEADER = 5


@dataclass(frozen=True, eq=False)
class ChunkIndex:
    """Where the chunks of a file without nested columns lie.

    Attributes
    ----------
    physical, optional, plain : arrays of shape (columns,)
        `plain` columns are integers or floats whose stored bits are their values.
    codecs, starts, stops : int64 arrays of shape (row groups, columns)
    group_rows : int64 array of shape (row groups,)
    """

    physical: np.ndarray
    optional: np.ndarray
    plain: np.ndarray
    codecs: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    group_rows: np.ndarray

    @classmethod
    def read(cls, stream: IO[bytes], footer_bytes: int, group_rows: np.ndarray, n_columns: int) -> Self:
        n_groups = len(group_rows)
        end = stream.seek(-8 - footer_bytes, 2)
        footer = np.frombuffer(stream.read(footer_bytes), np.uint8)
        elements = np.full((n_columns + 1, len(_ELEMENT_FIELDS)), ABSENT)
        chunks = np.full((n_groups * n_columns, len(_CHUNK_FIELDS)), ABSENT)
        parsed = read_records(footer, 0, _ELEMENT, _ELEMENT_FIELDS, elements, new_stack()) > 0
        parsed &= read_records(footer, 0, _CHUNK, _CHUNK_FIELDS, chunks, new_stack()) > 0
        physical, repetition, converted, scale, signed = elements[1:].T
        codecs, sizes, first_page, dictionary = (np.reshape(field, (n_groups, -1)) for field in chunks.T)
        starts: np.ndarray = np.where((dictionary > 0) & (dictionary < first_page), dictionary, first_page)
        inside = (starts > 0) & (starts < end) & (sizes > 0) & (sizes <= end - starts)
        plain = np.isin(physical, (values.INT32, values.INT64, values.FLOAT, values.DOUBLE))
        plain &= np.isin(converted, _PLAIN_INTEGERS) & (scale == ABSENT) & ((signed != 0) | (converted > 0))
        plain &= (repetition >= 0) & (repetition <= _OPTIONAL) & inside.all(axis=0)
        plain &= parsed and bool((physical != ABSENT).all())
        return cls(
            physical.copy(), repetition == _OPTIONAL, plain, codecs.copy(), starts, starts + sizes, group_rows
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def decode(self, stream: IO[bytes], groups: range, columns: np.ndarray) -> np.ndarray | None:
        """The values of `columns` in `groups`, of shape (columns, rows); None if pyarrow must do it."""
        parts = []
        for group in filter(self.group_rows.__getitem__, groups):
            if (part := self._decode_group(stream, group, columns)) is None:
                return None
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _decode_group(self, stream: IO[bytes], group: int, columns: np.ndarray) -> np.ndarray | None:
        n_rows = int(self.group_rows[group])
        codecs, starts, stops = (
            self.codecs[group, columns],
            self.starts[group, columns],
            self.stops[group, columns],
        )
        codec, first, last, sizes = int(codecs[0]), int(starts.min()), int(stops.max()), stops - starts
        if not self.plain[columns].all() or (codecs != codec).any() or codec not in (_UNCOMPRESSED, *_CODECS):
            return None
        most = len(columns) * (32 * n_rows + 512)  # Neither far-flung chunks nor false sizes cost memory.
        if sizes.sum() > most:
            return None
        if last - first <= 4 * most:
            stream.seek(first)
            content, starts = stream.read(last - first), starts - first
        elif isinstance(stream, pa.OSFile):
            content = b"".join(map(stream.read_at, sizes.tolist(), starts.tolist(), strict=True))
            starts = np.cumsum(sizes) - sizes
        else:  # pyarrow overlaps its requests to a remote store.
            return None
        stored = np.frombuffer(content, np.uint8)
        pages, packed = _gather_pages(stored, starts, starts + sizes, codec, _PAGE_FIELDS, new_stack())
        size = int(pages[pages[:, values.START] < 0, values.N_BYTES].sum())
        if not len(pages) or size > most:
            return None
        try:
            content = pa.decompress(packed, size, _CODECS[codec], asbytes=True) if size else b""
        except pa.ArrowException, OSError:
            return None
        out, unpacked = np.empty((len(columns), n_rows)), np.frombuffer(content, np.uint8)
        whole = values.decode_pages(
            stored, unpacked, pages, self.physical[columns], self.optional[columns], out
        )
        return out if whole else None


@kernel
def _page_form(header: np.ndarray) -> tuple[int, int]:
    """A page's form (-1 if `decode_pages` does not take it) and its number of values."""
    kind = header[_TYPE]
    counted = _ENTRIES if kind == _DICTIONARY else _VALUES_V1 if kind == _DATA_V1 else _VALUES_V2
    count, encoding = header[counted], header[counted + 1]
    # A checksum is for pyarrow to verify.
    if header[_CHECKSUM] != ABSENT or not 0 <= header[_UNPACKED] < 1 << 31 or encoding not in (0, 2, 8):
        return -1, 0
    if kind == _DICTIONARY and encoding != 8:
        return values.DICTIONARY, count
    if (kind == _DATA_V1 and header[_FLAG_ENCODING] == 3) or (
        kind == _DATA_V2 and header[_NESTING_BYTES] == 0
    ):
        return values.INDICES if encoding else values.PLAIN, count
    return -1, 0


@kernel
def _gather_pages(
    stored: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    codec: int,
    fields: np.ndarray,
    stack: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The chunks' pages (none if one is unusual), and the compressed bodies joined into one stream.

    Zstandard frames may simply follow each other. So may Snappy's, under one length prefix.
    """
    room = _SNAPPY_HEADER
    for chunk in range(len(starts)):
        room += stops[chunk] - starts[chunk]
    pages, packed = np.full((4 * len(starts), 8), -1), np.empty(room, np.uint8)
    header = np.empty((1, len(fields)), np.int64)
    n_pages, total, filled = 0, 0, _SNAPPY_HEADER if codec == _SNAPPY else 0
    for chunk in range(len(starts)):
        data, end = stored[: stops[chunk]], starts[chunk]
        while end < len(data):
            for field in range(len(fields)):
                header[0, field] = ABSENT
            at = read_records(data, end, 0, fields, header, stack)
            (form, count), size, end = _page_form(header[0]), header[0, _UNPACKED], at + header[0, _PACKED]
            apart = header[0, _FLAG_BYTES] if header[0, _TYPE] == _DATA_V2 else 0
            if at < 0 or form < 0 or not at <= at + apart <= end <= len(data) or n_pages == len(pages):
                return pages[:0], packed
            page = pages[n_pages]
            n_pages += 1
            if header[0, _TYPE] == _DATA_V2:
                page[values.FLAGS_START], page[values.FLAGS_STOP] = at, at + apart
                page[values.N_NULLS] = header[0, _NULLS]
            at, size = at + apart, size - apart
            page[values.CHUNK], page[values.FORM], page[values.N_VALUES] = chunk, form, count
            page[values.N_BYTES], claimed = size, size
            if codec == _UNCOMPRESSED or header[0, _IS_PACKED] == 0 or size == 0:
                page[values.START], claimed, at = at, end - at if size else 0, end
            elif codec == _SNAPPY:
                claimed, at = read_varint(data, at)
            if claimed != size or size < 0 or at > end:
                return pages[:0], packed
            body, place = data[at:end], packed[filled : filled + end - at]
            for i in range(len(body)):
                place[i] = body[i]
            total, filled = total + size * (page[values.START] < 0), filled + len(body)
    for i in range(_SNAPPY_HEADER if codec == _SNAPPY else 0):
        packed[i] = total >> 7 * i & 0x7F | (0x80 if i + 1 < _SNAPPY_HEADER else 0)
    return pages[:n_pages], packed[:filled]
