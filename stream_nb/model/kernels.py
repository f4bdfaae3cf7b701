"""How kernels are compiled, and the array types that they take."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from stream_nb.model.kernel_cache import keyed_on_package

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Ids = NDArray[np.int32]
Ints = NDArray[np.int64]
Fingerprints = NDArray[np.uint64]
Floats = NDArray[np.float64]

# Numba tests a signed index for wrapping round, so hot loops index with `u64(i)`.
# The trap: a u64 added to a signed integer makes a float.
u64: Any = np.uint64
i64: Any = np.int64


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, without fast-math: float operations keep their written order."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        with keyed_on_package():
            return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a step that is compiled into the kernels that call it."""
    mark = cast(Any, register_jitable)(forceinline=True, error_model="numpy")
    return cast(Function, mark(function))


def _load_word(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        if context.enable_boundscheck:
            last = builder.add(arguments[1], context.get_constant(numba.int64, 7))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
        word = context.get_value_type(numba.uint64)
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), word.as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(data, numba.int64), generate


# The eight bytes at any position of a byte array, which must have that many to spare.
load_word: Callable[[Bytes, int], Any] = cast(Any, intrinsic)(_load_word)


def _copy_bytes(typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses, count = [], arguments[4]
        for place in (0, 2):
            array, at = (
                context.make_array(signature.args[place])(context, builder, arguments[place]),
                arguments[place + 1],
            )
            if context.enable_boundscheck:
                one_more = builder.add(array.nitems, context.get_constant(numba.int64, 1))
                cgutils.do_boundscheck(context, builder, builder.add(at, count), one_more)
            addresses.append(builder.gep(array.data, [at]))
        cgutils.raw_memcpy(builder, *addresses, count, 1)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), generate


# (target, position, source, position, count). Assigning a slice would first copy it, in case the two overlap.
copy_bytes: Callable[[Bytes, int, Bytes, int, int], None] = cast(Any, intrinsic)(_copy_bytes)


def _float_with_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float64))

    return numba.float64(numba.int64), generate


_as_float: Any = cast(Any, intrinsic)(_float_with_bits)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@inlined
def exp_below_zero(x: float) -> Any:
    """e**x for x <= 0, to within 1e-15 of itself, and 0 under 1e-304.

    Unlike the C library's, loops over it compile to vector code, with the same bits in every lane.
    """
    halvings = np.floor(max(x, -700.0) * 1.4426950408889634 + 0.5)
    r = (max(x, -700.0) - halvings * 6.93147180369123816490e-01) - halvings * 1.90821492927058770002e-10
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    tail = (c[8] + c[9] * r) + r2 * (c[10] + c[11] * r) + r4 * c[12]
    middle = (c[4] + c[5] * r) + r2 * (c[6] + c[7] * r)
    power = 1.0 + (r + (r2 * (c[2] + c[3] * r) + r4 * (middle + r4 * tail)))
    scale = _as_float(np.int64(np.int32(halvings) + 1023) << 52)
    return power * scale if x > -700.0 else 0.0


def with_room[Array: NDArray[Any]](array: Array, *shape: int) -> Array:
    """The array if it is at least this large, or else a larger copy filled out with zeros."""
    if all(map(int.__le__, shape, array.shape)):
        return array
    sizes = [_grown(have, need) for need, have in zip(shape, array.shape, strict=False)]
    larger = np.zeros((*sizes, *array.shape[len(shape) :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return cast(Array, larger)


def _grown(have: int, need: int) -> int:
    """By half at least, so that growing a little at a time takes linear time."""
    return have if need <= have else max(need, have + have // 2)


def with_headroom(size: int) -> int:
    """A table that has this much room will not grow for any addition of under a sixteenth of its size."""
    return size + size // 16


def read_only[Array: NDArray[Any]](array: Array) -> Array:
    """A contiguous read-only view. Callers' arrays all become one type, compiled once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return cast(Array, view)


def to_bytes(array: NDArray[Any]) -> memoryview:
    """An array's bytes, not copied: copying a large one holds the GIL, which stalls answers."""
    return np.ascontiguousarray(array).view(np.uint8).data


def from_bytes(raw: bytes, dtype: type[np.generic]) -> NDArray[Any]:
    """A writable array from the result of `to_bytes`."""
    return np.frombuffer(raw, dtype).copy()


def offsets_of(lengths: NDArray[Any]) -> Ints:
    """Where each of a run of pieces starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def rows_of_items(offsets: Ints) -> Ints:
    """The row that each item is in, given the offsets of every row's items."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def items_of_rows(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For some rows put end to end: their new offsets, and where each of their items was."""
    lengths = offsets[rows + 1] - offsets[rows]
    taken = offsets_of(lengths)
    return taken, np.arange(taken[-1]) + np.repeat(offsets[rows] - taken[:-1], lengths)
