"""Pick integer fields out of Thrift's compact encoding, in which Parquet writes its metadata."""

import numpy as np

from dsub_dask.methods.kernel import kernel

ABSENT = -(1 << 62)

_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(13)
_DEEPEST = 10

# The columns of the walk's stack. REMAINING is -1 in a struct; LAST is a list's element type.
_PATH, _REMAINING, _LAST = range(3)


def field_path(*ids: int) -> int:
    """The number that stands for a field, given the field ids that lead to it from the outermost struct."""
    return sum(field << 5 * depth for depth, field in enumerate(reversed(ids)))


def new_stack() -> np.ndarray:
    return np.empty((_DEEPEST, 3), np.int64)


@kernel
def read_varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """An unsigned value and where it ends; the end lies beyond `data` if it is malformed."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        byte = int(np.int64(data[at]))
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
    return 0, len(data) + 1


@kernel
def read_records(
    data: np.ndarray, at: int, record: int, paths: np.ndarray, out: np.ndarray, stack: np.ndarray
) -> int:
    """Fill a row of `out` for each struct at the path `record`, with its integers at `paths`.

    Return where the last record that fits ends, or -1 if there are fewer or the data is malformed.
    Fields that a record lacks keep their value in `out`.
    """
    depth = n_records = 0
    stack[0, _PATH], stack[0, _REMAINING], stack[0, _LAST] = 0, -1, 0
    while depth >= 0 and at < len(data):
        path, kind = stack[depth, _PATH], stack[depth, _LAST]
        if stack[depth, _REMAINING] == 0:
            depth -= 1
            continue
        if stack[depth, _REMAINING] > 0:
            stack[depth, _REMAINING] -= 1
            kind = _BYTE if kind in (_TRUE, _FALSE) else kind
        else:
            kind, step = data[at] & 15, data[at] >> 4
            at += 1
            if kind == _STOP:
                n_records += path == record
                if n_records == len(out):
                    return at
                depth -= 1
                continue
            if step == 0:
                field, at = read_varint(data, at)
                stack[depth, _LAST] = field >> 1
            stack[depth, _LAST] += step
            path = path << 5 | min(max(stack[depth, _LAST], 0), 31)

        value = int(kind == _TRUE)
        if kind in (_STRUCT, _LIST, _SET):
            depth += 1
            if depth == len(stack) or at >= len(data):
                break
            stack[depth, _PATH], stack[depth, _REMAINING], stack[depth, _LAST] = path, -1, 0
            if kind != _STRUCT:
                size, stack[depth, _LAST] = data[at] >> 4, data[at] & 15
                at += 1
                if size == 15:
                    size, at = read_varint(data, at)
                stack[depth, _REMAINING] = max(size, 0)
            continue
        if kind == _BINARY:
            value, at = read_varint(data, at)
            at += value if 0 <= value <= len(data) else len(data)
            continue
        if _I16 <= kind <= _I64:
            value, at = read_varint(data, at)
            value = (value >> 1) ^ -(value & 1)
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif kind not in (_TRUE, _FALSE):
            break
        for slot in range(len(paths)):
            if paths[slot] == path:
                out[n_records, slot] = value
    return -1
