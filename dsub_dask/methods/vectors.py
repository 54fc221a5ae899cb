"""Write the LLVM instructions that Numba does not, above all for loops that it cannot vectorise."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def has_avx512(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


def has_avx2(context: Any) -> bool:
    return "+avx2" in context.codegen().magic_tuple()[2]


def look_up(builder: Any, name: str, vector_type: Any, rows: list[list], index: Any) -> Any:
    """One of the constant `rows`, as a vector."""
    if (table := builder.module.globals.get(name)) is None:
        values = ir.ArrayType(vector_type, len(rows))([vector_type(row) for row in rows])
        table = cgutils.global_constant(builder, name, values)
    return builder.load(builder.gep(table, [INT64(0), builder.zext(index, INT64)]))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def splat(builder: Any, value: Any, n_lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, n_lanes), None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, n_lanes), None))


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), write
