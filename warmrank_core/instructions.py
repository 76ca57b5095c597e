"""What kernels need and Numba has no name for: fetching memory ahead, and sums held in registers."""

from typing import Any

from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba import types
from numba.core.cgutils import alloca_once_value, for_range_slice, get_or_insert_function, voidptr_t
from numba.extending import intrinsic

# LLVM spreads a vector of this many floats over registers. Eight of them keep the multipliers busy.
LANES = 128 if binding.get_host_cpu_features().get("avx512f") else 64
LINE_BYTES = 64
_LANES = ir.VectorType(ir.FloatType(), LANES)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start to bring the `place`-th element of a contiguous array from memory. Any place is safe."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), voidptr_t)
        for_reading, keep_near, is_data = map(_INT32, (0, 2, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_near, is_data)

    return types.void(array, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_lines(
    _: Any, totals: Any, row: Any, lines: Any, places: Any, factors: Any, start: Any, end: Any
) -> Any:
    """`totals[row] += factors[start:end] @ lines[places[start:end]]`, for lines of `LANES` 32-bit floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        totals, lines, places, factors = (
            context.make_array(signature.args[at])(context, builder, arguments[at]).data
            for at in (0, 2, 3, 4)
        )
        totals, lines = (builder.bitcast(data, _LANES.as_pointer()) for data in (totals, lines))
        total = builder.gep(totals, [arguments[1]])
        so_far = alloca_once_value(builder, builder.load(total, align=4))
        with for_range_slice(builder, *arguments[5:], _INT64(1)) as (number, _):
            place, factor = (builder.load(builder.gep(data, [number])) for data in (places, factors))
            first = builder.insert_element(_LANES(None), factor, _INT32(0))
            in_every_lane = builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))
            terms = in_every_lane, builder.load(builder.gep(lines, [place]), align=4), builder.load(so_far)
            builder.store(_call(builder, f"llvm.fmuladd.v{LANES}f32", _LANES, *terms), so_far)
            body = builder.block
        _never_unroll(builder.module, body.terminator)
        builder.store(builder.load(so_far), total, align=4)

    return types.void(totals, types.int64, lines, places, factors, types.int64, types.int64), generate


def _never_unroll(module: Any, back_edge: Any) -> None:
    """Unrolled, a short loop of any length has two ends to mispredict."""
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = loop, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    back_edge.set_metadata("llvm.loop", loop)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)
