"""Products, Gram matrices and Cholesky factors with the same bits on every CPU type.

Each entry of a product is one chain of IEEE fused multiply-adds in index order, so it depends neither
on the entries beside it nor on the vector width. All arrays are float64, all `picks` are int64, and
every function can be called from a kernel.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import fma
from dsub_dask.methods.vectors import INT32, INT64, call, has_avx512, splat

# Below this share of its diagonal entry, a pivot is rounding error.
ROUNDING = 1e-13

_LANES = 8
_PANEL_WIDTH = 32
_PANEL_DEPTH = 128

_DOUBLE = ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, _LANES)


class _Vectors:
    """Writes vector instructions: Numba's own vectoriser keeps no block of sums in registers."""

    def __init__(self, builder: Any, n_lanes: Any = None) -> None:
        """With `n_lanes`, loads and stores touch only that many leading lanes."""
        self.builder = builder
        self.mask = None
        if n_lanes is not None:
            lanes = ir.Constant(ir.VectorType(INT64, _LANES), list(range(_LANES)))
            self.mask = builder.icmp_signed("<", lanes, self.splat(n_lanes))

    def splat(self, value: Any) -> Any:
        return splat(self.builder, value, _LANES)

    def advance(self, address: Any, count: Any, step: Any) -> Any:
        return self.builder.add(address, self.builder.mul(count, step))

    def pointer(self, address: Any, item: Any, index: int = 0) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, item.as_pointer()), [INT64(index)])

    def load(self, address: Any, index: int) -> Any:
        pointer = self.pointer(address, _VECTOR, index)
        if self.mask is None:
            return self.builder.load(pointer, align=8)
        return call(
            self.builder, "llvm.masked.load.v8f64.p0", _VECTOR, pointer, INT32(8), self.mask, _VECTOR(None)
        )

    def store(self, value: Any, address: Any, index: int) -> None:
        pointer = self.pointer(address, _VECTOR, index)
        if self.mask is None:
            self.builder.store(value, pointer, align=8)
        else:
            call(
                self.builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), value, pointer, INT32(8), self.mask
            )

    def accumulate(self, total: Any, a: Any, b: Any) -> None:
        self.builder.store(
            call(self.builder, "llvm.fma.v8f64", _VECTOR, a, b, self.builder.load(total)), total
        )


def _write_block(context: Any, builder: Any, arguments: Any, height: int, n_vectors: int) -> None:
    """Add to `height` rows and `n_vectors` vectors of a product. A block of one vector may be partial."""
    out, left, right, n_rows, n_lanes, operands = arguments
    out_step, left_step, left_stride, right_step, picks, depth = cgutils.unpack_tuple(builder, operands)
    vectors = _Vectors(builder, n_lanes if n_vectors == 1 else None)
    # A row past the last repeats the first, and so stores the same values again.
    rows = [
        builder.select(builder.icmp_signed("<", INT64(r), n_rows), INT64(r), INT64(0)) for r in range(height)
    ]
    outs = [vectors.advance(out, row, out_step) for row in rows]
    lefts = [vectors.advance(left, row, left_step) for row in rows]
    strip = n_vectors if has_avx512(context) else min(n_vectors, 4 // height)
    for first in range(0, n_vectors, strip):
        span = range(first, first + strip)
        cells = [(r, v) for r in range(height) for v in span]
        totals = {(r, v): cgutils.alloca_once_value(builder, vectors.load(outs[r], v)) for r, v in cells}
        with cgutils.for_range(builder, depth) as loop:
            pick = builder.load(vectors.pointer(vectors.advance(picks, loop.index, INT64(8)), INT64))
            values = {v: vectors.load(vectors.advance(right, pick, right_step), v) for v in span}
            for r in range(height):
                address = vectors.advance(lefts[r], loop.index, left_stride)
                factor = vectors.splat(builder.load(vectors.pointer(address, _DOUBLE)))
                for v in span:
                    vectors.accumulate(totals[r, v], factor, values[v])
        for r, v in cells:
            vectors.store(builder.load(totals[r, v]), outs[r], v)


def _block(height: int, width: int) -> Any:
    @intrinsic
    def add(typing: Any, out: Any, left: Any, right: Any, n_rows: Any, n_lanes: Any, operands: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            _write_block(context, builder, arguments, height, width // _LANES)

        return types.void(*[types.int64] * 5, types.UniTuple(types.int64, 6)), write

    return add


_add_1x64, _add_2x32, _add_4x32, _add_edge = _block(1, 64), _block(2, 32), _block(4, 32), _block(4, _LANES)


@kernel
def _add_blocks(
    out: np.int64, left: np.int64, right: np.int64, n_rows: int, n_columns: int, operands: tuple
) -> None:
    """`add_product` on addresses, so that one compiled copy serves every memory layout."""
    for i in range(0, n_rows, 4):
        height, j = n_rows - i, 0
        out_row, left_row = out + i * operands[0], left + i * operands[1]
        while j < n_columns:
            remaining = n_columns - j
            block = (out_row + 8 * j, left_row, right + 8 * j, height, remaining, operands)
            if remaining < 32:
                _add_edge(*block)
                j += _LANES
            elif height == 1 and remaining >= 64:
                _add_1x64(*block)
                j += 64
            elif height <= 2:
                _add_2x32(*block)
                j += 32
            else:
                _add_4x32(*block)
                j += 32


@kernel
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, picks: np.ndarray) -> None:
    """``out += left @ right[picks, : out.shape[1]]``, unchecked.

    `picks` and each row of `out` and of `right` must be contiguous.
    """
    at_picks = np.int64(picks.ctypes.data)
    operands = (out.strides[0], left.strides[0], left.strides[1], right.strides[0], at_picks, len(picks))
    at_out, at_left = np.int64(out.ctypes.data), np.int64(left.ctypes.data)
    _add_blocks(at_out, at_left, np.int64(right.ctypes.data), out.shape[0], out.shape[1], operands)


def _write_dots(builder: Any, lefts: list, rights: list, length: Any, strip: int) -> list:
    """The inner product of each pair, summed in four vectors; `strip` of those are under way at a time."""
    pairs = list(product(range(len(lefts)), range(len(rights))))
    totals = {
        (pair, v): cgutils.alloca_once_value(builder, _VECTOR(None)) for pair in pairs for v in range(4)
    }

    def add(vectors: _Vectors, start: Any, span: range) -> None:
        for v in span:
            a, b = (
                [vectors.load(vectors.advance(at, start, INT64(8)), v) for at in side]
                for side in (lefts, rights)
            )
            for i, j in pairs:
                vectors.accumulate(totals[(i, j), v], a[i], b[j])

    whole = builder.and_(length, INT64(-4 * _LANES))
    for first in range(0, 4, strip):
        with cgutils.for_range_slice(builder, INT64(0), whole, INT64(4 * _LANES)) as (start, _):
            add(_Vectors(builder), start, range(first, first + strip))
    with cgutils.for_range_slice(builder, whole, length, INT64(_LANES)) as (start, _):
        add(_Vectors(builder, builder.sub(length, start)), start, range(1))
    results = []
    for pair in pairs:
        p, q, r, s = (builder.load(totals[pair, v]) for v in range(4))
        total = builder.fadd(builder.fadd(p, q), builder.fadd(r, s))
        for half in (4, 2, 1):
            partners = ir.Constant(ir.VectorType(INT32, _LANES), [lane ^ half for lane in range(_LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        results.append(builder.extract_element(total, INT32(0)))
    return results


@intrinsic
def _dot(typing: Any, a: Any, b: Any, length: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _write_dots(builder, [arguments[0]], [arguments[1]], arguments[2], 4)[0]

    return types.float64(types.int64, types.int64, types.int64), write


@intrinsic
def _four_dots(typing: Any, a: Any, b: Any, c: Any, d: Any, length: Any) -> Any:
    """a·c, a·d, b·c and b·d, with half the loads of four `_dot`s."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = _write_dots(builder, arguments[:2], arguments[2:4], arguments[4], 1)
        return context.make_tuple(builder, signature.return_type, found)

    return types.UniTuple(types.float64, 4)(*[types.int64] * 5), write


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of the contiguous `a` and the start of `b`, summed in 32 fixed lanes."""
    return _dot(a.ctypes.data, b.ctypes.data, a.size)


@kernel
def add_dots(out: np.ndarray, left: np.ndarray, right: np.ndarray, picks: np.ndarray) -> None:
    """``out += left @ right[picks, : left.shape[1]].T`` by `dot`, on rows that are contiguous."""
    at_left, at_right = np.int64(left.ctypes.data), np.int64(right.ctypes.data)
    step, length = left.strides[0], left.shape[1]
    for j in range(0, len(picks), 2):
        stop = min(j + 2, len(picks))
        first, second = at_right + picks[j] * right.strides[0], at_right + picks[stop - 1] * right.strides[0]
        n_paired = len(left) // 2 * 2 if stop > j + 1 else 0
        for i in range(0, n_paired, 2):
            found = _four_dots(at_left + i * step, at_left + (i + 1) * step, first, second, length)
            for place in range(4):
                out[i + place // 2, j + place % 2] += found[place]
        for i in range(n_paired, len(left)):
            for alone in range(j, stop):
                out[i, alone] += _dot(at_left + i * step, first if alone == j else second, length)


@kernel
def gram(vectors: np.ndarray, picks: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """``A @ A.T`` for ``A = vectors[picks] * scales``. An entry depends on its two vectors alone."""
    return gram_top(vectors, picks, scales, len(picks))


@kernel
def gram_top(vectors: np.ndarray, picks: np.ndarray, scales: np.ndarray, height: int) -> np.ndarray:
    """The first `height` rows of `gram`."""
    result = np.zeros((height, len(picks)))
    chunk = np.empty((len(picks), min(_PANEL_DEPTH, len(scales))))
    for start in range(0, len(scales), _PANEL_DEPTH):
        factors = scales[start : start + _PANEL_DEPTH]
        for j in range(len(picks)):
            values = vectors[picks[j], start:]
            for i in range(len(factors)):
                chunk[j, i] = values[i] * factors[i]
        _add_upper_triangle(result, chunk[:, : len(factors)])
    _mirror(result)
    return result


@kernel
def padded_length(length: int) -> int:
    """An odd number of cache lines in each row keeps a column out of a single cache set."""
    return (length + 7) // 8 * 8 | 8


@kernel
def row_gram(vectors: np.ndarray, picks: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """``A.T @ A`` for ``A = vectors[picks] * scales``: the kernel matrix of the data's rows."""
    result = np.zeros((len(scales), len(scales)))
    chunk = np.empty((_PANEL_DEPTH, padded_length(len(scales))))
    for start in range(0, len(picks), _PANEL_DEPTH):
        depth = min(_PANEL_DEPTH, len(picks) - start)
        for j in range(depth):
            pick = picks[start + j]
            for i in range(len(scales)):
                chunk[j, i] = vectors[pick, i] * scales[i]
        _add_upper_triangle(result, chunk[:depth, : len(scales)].T)
    _mirror(result)
    return result


@kernel
def _add_upper_triangle(out: np.ndarray, chunk: np.ndarray) -> None:
    size, depth = chunk.shape
    panel, every = np.empty((depth, _PANEL_WIDTH)), np.arange(depth)
    for start in range(0, size, _PANEL_WIDTH):
        stop = min(start + _PANEL_WIDTH, size)
        part = chunk[start:stop]
        for k in range(depth):
            for j in range(len(part)):
                panel[k, j] = part[j, k]
        add_product(out[:stop, start:stop], chunk, panel, every)


@kernel
def _mirror(matrix: np.ndarray) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


@kernel
def cholesky(matrix: np.ndarray, tolerance: float) -> int:
    """Overwrite a positive semi-definite matrix with the upper triangular U of ``U.T @ U``; return its rank.

    Only the upper triangle is read. A variable that keeps no more than the share `tolerance` of its
    diagonal entry, given those before it, is dropped: its row of U is zero.
    """
    size, rank = len(matrix), 0
    negated, floors, every = np.empty((4, size)), np.empty(4), np.arange(size)
    for start in range(0, size, 4):
        stop = min(start + 4, size)
        for i in range(start, stop):
            floors[i - start] = max(tolerance * matrix[i, i], 0.0)
            for k in range(start):
                negated[i - start, k] = -matrix[k, i]
        add_product(matrix[start:stop, start:], negated, matrix[:, start:], every[:start])
        for i in range(start, stop):
            row = matrix[i, i:]
            for k in range(start, i):
                _add_multiple(row, -matrix[k, i], matrix[k, i:])
            kept = row[0] > floors[i - start]
            rank += kept
            factor = 1.0 / np.sqrt(row[0]) if kept else 0.0
            for j in range(len(row)):
                row[j] *= factor
            for j in range(i):
                matrix[i, j] = 0.0
    return rank


@kernel
def _add_multiple(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = fma(factor, values[i], out[i])


@kernel
def solve_lower(factor: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with the x of ``U.T @ x = vector``; a dropped variable gets 0."""
    for i in range(len(factor)):
        vector[i] = vector[i] / factor[i, i] if factor[i, i] > 0.0 else 0.0
        _add_multiple(vector[i + 1 :], -vector[i], factor[i, i + 1 :])


@kernel
def solve_upper(factor: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with the x of ``U @ x = vector``; a dropped variable gets 0."""
    for i in range(len(factor) - 1, -1, -1):
        rest = vector[i] - dot(factor[i, i + 1 :], vector[i + 1 :])
        vector[i] = rest / factor[i, i] if factor[i, i] > 0.0 else 0.0


@kernel
def cholesky_solve(factor: np.ndarray, vectors: np.ndarray) -> None:
    """Overwrite each row b of `vectors` with the x of ``U.T @ U @ x = b``."""
    for i in range(len(vectors)):
        solve_lower(factor, vectors[i])
        solve_upper(factor, vectors[i])
