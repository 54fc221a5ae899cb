"""The grower's two inner loops, on vectors of entries. Neither has any say in the result.

Both read up to `PADDING` entries past an ordering's end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dsub_dask.methods.vectors import INT32, INT64, call, has_avx2, has_avx512, look_up, splat

LANES = 16
PADDING = LANES + 1

# The rows of a `classes` array, which has one column for each class of a node; the last is never read.
EDGE, SHARE, SURPLUS = range(3)

# Far more than float32's rounding in `may_gain`, as a factor and as a sum.
_MARGIN, _SLACK = 1.002, 1e-5

_FLOAT, _DOUBLE, _BITS = ir.FloatType(), ir.DoubleType(), ir.IntType(LANES)
_INTS, _FLOATS = ir.VectorType(INT32, LANES), ir.VectorType(_FLOAT, LANES)
_WORDS = ir.VectorType(INT32, 8)


class _Entries:
    """Writes the instructions that read and write a workspace, `n_lanes` entries at a time."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any, n_lanes: int) -> None:
        self.builder, self.width, self.n_lanes = builder, array_type.dtype.bitwidth, n_lanes
        self.data = context.make_array(array_type)(context, builder, array).data
        self.type, self.ints = ir.VectorType(ir.IntType(self.width), n_lanes), ir.VectorType(INT32, n_lanes)

    def pointer(self, at: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(self.data, [at]), self.type.as_pointer())

    def load(self, at: Any) -> Any:
        return self.builder.load(self.pointer(at), align=4)

    def rows(self, entries: Any) -> Any:
        rows = self.builder.and_(entries, self.type([(1 << self.width // 2) - 1] * self.n_lanes))
        return rows if self.width == 32 else self.builder.trunc(rows, self.ints)

    def ranks(self, entries: Any) -> Any:
        return self.builder.lshr(entries, self.type([self.width // 2] * self.n_lanes))

    def spread(self, count: Any) -> Any:
        return splat(self.builder, self.builder.trunc(count, INT32), self.n_lanes)

    def first(self, count: Any) -> Any:
        return self.builder.icmp_signed("<", self.ints(list(range(self.n_lanes))), self.spread(count))

    def count(self, flags: Any) -> Any:
        bits = self.builder.bitcast(flags, ir.IntType(self.n_lanes))
        return self.builder.ctpop(self.builder.zext(bits, INT64))

    def append(self, entries: Any, flags: Any, end: Any) -> None:
        """Write the flagged `entries` at the position that `end` points to, and advance that."""
        builder, at, count = self.builder, self.builder.load(end), self.count(flags)
        shape = f"v{self.n_lanes}i{self.width}"
        compress, store = f"llvm.experimental.vector.compress.{shape}", f"llvm.masked.store.{shape}.p0"
        packed = call(builder, compress, self.type, entries, flags, self.type(None))
        call(builder, store, ir.VoidType(), packed, self.pointer(at), INT32(4), self.first(count))
        builder.store(builder.add(at, count), end)

    def append_by_table(self, entries: Any, bits: Any, end: Any) -> None:
        """As `append` for 256 bits, with the flags as `bits`. It writes a whole vector."""
        builder, at, n_words = self.builder, self.builder.load(end), 8 // self.n_lanes
        orders = [
            sorted(range(8), key=lambda word: not flags >> word // n_words & 1)
            for flags in range(1 << self.n_lanes)
        ]
        order = look_up(builder, f"packing{self.n_lanes}", _WORDS, orders, bits)
        packed = call(builder, "llvm.x86.avx2.permd", _WORDS, builder.bitcast(entries, _WORDS), order)
        builder.store(builder.bitcast(packed, self.type), self.pointer(at), align=4)
        builder.store(builder.add(at, builder.ctpop(bits)), end)


def _running_counts(context: Any, builder: Any, bits: Any) -> Any:
    """For each lane, the set `bits` up to and including its own, as floats."""
    if has_avx512(context):
        masks = _INTS([(2 << lane) - 1 for lane in range(LANES)])
        so_far = builder.and_(splat(builder, builder.zext(bits, INT32), LANES), masks)
        return builder.sitofp(call(builder, f"llvm.ctpop.v{LANES}i32", _INTS, so_far), _FLOATS)
    rows = [[(byte % (2 << lane)).bit_count() for lane in range(8)] for byte in range(256)]
    low, high = (
        look_up(builder, "running_counts", ir.VectorType(_FLOAT, 8), rows, byte)
        for byte in (builder.and_(bits, _BITS(255)), builder.lshr(bits, _BITS(8)))
    )
    high = builder.fadd(high, splat(builder, builder.extract_element(low, INT32(7)), 8))
    return builder.shuffle_vector(low, high, _INTS(list(range(LANES))))


@intrinsic
def may_gain(typing: Any, workspace: Any, span: Any, node: Any, classes: Any, least_gain: Any) -> Any:
    """False if no prefix of the ordering at `span` lowers the node's Gini impurity by `least_gain`.

    `node` is (rows, least rows of a leaf, classes less one). Rows are numbered class by class, so those
    of the first c classes lie below an EDGE, and have a SHARE of the node. If a prefix of l rows, leaving
    r, has d more rows of a class than that class's share of l, it lowers the impurity by sum(d²) / (l r).
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ordering = _Entries(context, builder, signature.args[0], arguments[0], LANES)
        start, stop = cgutils.unpack_tuple(builder, arguments[1])
        n_rows, min_leaf, n_edges = cgutils.unpack_tuple(builder, arguments[2])
        table = context.make_array(signature.args[3])(context, builder, arguments[3])
        n_columns = builder.extract_value(table.shape, 1)

        def cell(row: int, column: Any) -> Any:
            return builder.gep(table.data, [builder.add(builder.mul(INT64(row), n_columns), column)])

        def floats(value: Any) -> Any:
            return splat(builder, builder.fptrunc(value, _FLOAT), LANES)

        def any_of(flags: Any) -> Any:
            return builder.icmp_unsigned("!=", builder.bitcast(flags, _BITS), _BITS(0))

        with cgutils.for_range(builder, n_edges) as edge:
            builder.store(_DOUBLE(0), cell(SURPLUS, edge.index))
        length, steps = builder.sub(stop, start), list(range(1, LANES + 1))
        least = floats(builder.fdiv(arguments[4], _DOUBLE(_MARGIN)))
        found, done = cgutils.alloca_once_value(builder, cgutils.false_bit), builder.append_basic_block()
        squares, before = (cgutils.alloca_once(builder, _FLOATS) for _ in range(2))
        with cgutils.for_range_slice(builder, start, stop, INT64(LANES)) as (at, _):
            entries = ordering.load(at)
            rows = ordering.rows(entries)
            builder.store(_FLOATS([_SLACK] * LANES), squares)
            builder.store(_FLOATS(None), before)
            with cgutils.for_range(builder, n_edges) as edge:
                bound, share, surplus = (builder.load(cell(row, edge.index)) for row in range(3))
                below = builder.icmp_unsigned("<", rows, ordering.spread(builder.fptosi(bound, INT64)))
                counts = _running_counts(context, builder, builder.bitcast(below, _BITS))
                due = builder.fsub(builder.fmul(floats(share), _FLOATS(steps)), floats(surplus))
                total = builder.fsub(counts, due)
                own = builder.fsub(total, builder.load(before))
                builder.store(builder.fadd(builder.load(squares), builder.fmul(own, own)), squares)
                builder.store(total, before)
                # Carried in float64, so that rounding does not build up along the ordering.
                gained = builder.sitofp(ordering.count(below), _DOUBLE)
                gained = builder.fsub(gained, builder.fmul(share, _DOUBLE(LANES)))
                builder.store(builder.fadd(surplus, gained), cell(SURPLUS, edge.index))
            last = builder.load(before)
            total = builder.fadd(builder.load(squares), builder.fmul(last, last))

            left = builder.add(ordering.spread(builder.sub(at, start)), _INTS(steps))
            right = builder.sub(ordering.spread(n_rows), left)
            sides = builder.fmul(builder.sitofp(left, _FLOATS), builder.sitofp(right, _FLOATS))
            gains = builder.fcmp_ordered(">=", total, builder.fmul(least, sides))
            with builder.if_then(any_of(gains)):
                following = ordering.ranks(ordering.load(builder.add(at, INT64(1))))
                allowed = builder.or_(
                    builder.icmp_unsigned("!=", ordering.ranks(entries), following),
                    builder.icmp_signed("==", left, ordering.spread(length)),
                )
                for condition in (
                    builder.icmp_signed("<=", left, ordering.spread(length)),
                    builder.icmp_signed(">=", left, ordering.spread(min_leaf)),
                    builder.icmp_signed(">=", right, ordering.spread(min_leaf)),
                ):
                    allowed = builder.and_(allowed, condition)
                with builder.if_then(any_of(builder.and_(gains, allowed))):
                    builder.store(cgutils.true_bit, found)
                    builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(found)

    span, node = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.boolean(workspace, span, node, classes, types.float64), write


@intrinsic
def divide(typing: Any, workspace: Any, span: Any, moves: Any, kept: Any, moved: Any) -> Any:
    """Copy the entries at `span` to `moved` if their row is marked in `moves`, else to `kept`.

    Returns where the span's remainder starts, and the two new ends. It leaves everything where the CPU
    has no instruction to pack a vector. `moves` is read four bytes at a time, so it needs three spare.
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest, stop = cgutils.unpack_tuple(builder, arguments[1])
        marks = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        ends = [cgutils.alloca_once_value(builder, end) for end in arguments[3:]]
        if has_avx2(context):
            # LLVM miscompiles the packing of vectors wider than the CPU's.
            n_bits, write_loop = (512, _divide_by_masks) if has_avx512(context) else (256, _divide_by_table)
            n_lanes = n_bits // signature.args[0].dtype.bitwidth
            rest = write_loop(
                _Entries(context, builder, signature.args[0], arguments[0], n_lanes), rest, stop, marks, ends
            )
        return context.make_tuple(builder, signature.return_type, [rest, *map(builder.load, ends)])

    position = types.uint64
    return types.UniTuple(position, 3)(
        workspace, types.UniTuple(position, 2), moves, position, position
    ), write


def _divide_by_masks(ordering: _Entries, start: Any, stop: Any, marks: Any, ends: list[Any]) -> Any:
    builder, n_lanes = ordering.builder, ordering.n_lanes
    with cgutils.for_range_slice(builder, start, stop, INT64(n_lanes)) as (at, _):
        entries, inside = ordering.load(at), ordering.first(builder.sub(stop, at))
        offsets = builder.sext(ordering.rows(entries), ir.VectorType(INT64, n_lanes))
        pointers = builder.gep(marks, [offsets], source_etype=ir.IntType(8))
        pointers.type = ir.VectorType(marks.type, n_lanes)  # llvmlite takes it for one pointer.
        gather = f"llvm.masked.gather.v{n_lanes}i32.v{n_lanes}p0"
        marked = call(builder, gather, ordering.ints, pointers, INT32(1), inside, ordering.ints(None))
        moving = builder.trunc(marked, inside.type)
        ordering.append(entries, builder.xor(inside, moving), ends[0])
        ordering.append(entries, moving, ends[1])
    return stop


def _divide_by_table(ordering: _Entries, start: Any, stop: Any, marks: Any, ends: list[Any]) -> Any:
    """Whole vectors only, so that no write in place reaches an entry that has not been read."""
    builder, n_lanes, half = ordering.builder, ordering.n_lanes, ir.IntType(ordering.width // 2)
    rest = builder.add(start, builder.and_(builder.sub(stop, start), INT64(-n_lanes)))
    with cgutils.for_range_slice(builder, start, rest, INT64(n_lanes)) as (at, _):
        entries, halves = ordering.load(at), builder.bitcast(ordering.pointer(at), half.as_pointer())
        moving = INT64(0)
        for lane in range(n_lanes):  # AVX2's gather is slower than single loads.
            row = builder.zext(builder.load(builder.gep(halves, [INT64(2 * lane)])), INT64)
            mark = builder.zext(builder.load(builder.gep(marks, [row])), INT64)
            moving = builder.add(moving, builder.shl(mark, INT64(lane)))
        ordering.append_by_table(entries, builder.xor(moving, INT64((1 << n_lanes) - 1)), ends[0])
        ordering.append_by_table(entries, moving, ends[1])
    return rest
