"""A numba SIMD type of sixteen int16 lanes, so that one instruction advances 16 alignments.

The operations are LLVM's portable vector instructions. numba's auto-vectorizer cannot keep such
values in registers across a loop, which costs more than half the speed.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16

_INT16_TYPE = ir.IntType(16)
_VECTOR_TYPE = ir.VectorType(_INT16_TYPE, LANE_COUNT)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR_TYPE)


_LANES_TYPE = _LanesType()


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR_TYPE.as_pointer()), [arguments[1]])


@intrinsic
def load_lanes(_typing_context: Any, array: Any, _index: Any) -> Any:
    """Load the vector at `_index`, counted in vectors, from a contiguous int16 array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=2)

    return _LANES_TYPE(array, types.intp), generate_code


@intrinsic
def store_lanes(_typing_context: Any, array: Any, _index: Any, _value: Any) -> Any:
    """Store the vector `_value` at `_index`, counted in vectors, in a contiguous int16 array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=2)

    return types.void(array, types.intp, _LANES_TYPE), generate_code


@intrinsic
def copy_lanes(_typing_context: Any, array: Any, _target_index: Any, _source_index: Any) -> Any:
    """Copy one vector's bytes within a contiguous array. The indices count array elements."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        target, source = (
            builder.bitcast(builder.gep(data, [index]), _VECTOR_TYPE.as_pointer())
            for index in arguments[1:]
        )
        builder.store(builder.load(source, align=1), target, align=1)

    return types.void(array, types.intp, types.intp), generate_code


@intrinsic
def broadcast_lanes(_typing_context: Any, _value: Any) -> Any:
    """Return a vector with `_value` in every lane."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_VECTOR_TYPE(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(
            vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
        )

    return _LANES_TYPE(types.int16), generate_code


def _make_binary_intrinsic(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return operation(builder, *arguments)

    def define_intrinsic(_typing_context: Any, _left: Any, _right: Any) -> Any:
        return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), generate_code

    return intrinsic(define_intrinsic)


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit_call(builder: Any, left: Any, right: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR_TYPE, [_VECTOR_TYPE, _VECTOR_TYPE])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}i16"
        )
        return builder.call(function, [left, right])

    return _make_binary_intrinsic(emit_call)


# Saturating, so that the minimum int16 acts as negative infinity.
add_saturating = _wrap_llvm_intrinsic("sadd.sat")
max_lanes = _wrap_llvm_intrinsic("smax")
compare_greater = _make_binary_intrinsic(
    lambda builder, a, b: builder.sext(builder.icmp_signed(">", a, b), _VECTOR_TYPE)
)
# Shift `bits` left by one, and append the result of `compare_greater`.
push_bit = _make_binary_intrinsic(
    lambda builder, bits, outcome: builder.sub(builder.add(bits, bits), outcome)
)
bitwise_and = _make_binary_intrinsic(lambda builder, a, b: builder.and_(a, b))
bitwise_or = _make_binary_intrinsic(lambda builder, a, b: builder.or_(a, b))
bitwise_xor = _make_binary_intrinsic(lambda builder, a, b: builder.xor(a, b))
