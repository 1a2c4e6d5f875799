"""Pieces of LLVM code that the vector intrinsics share."""

from collections.abc import Callable

from llvmlite import ir

BYTE, INT = ir.IntType(8), ir.IntType(32)


Intrinsic = tuple[object, Callable[..., object]]
"""What Numba's `intrinsic` wants back: the call's signature, and the function that emits its code."""


def pointer_at(builder: ir.IRBuilder, address: ir.Value, stride: ir.Value, index: ir.Value, to: ir.Type) -> ir.Value:
    """`address + stride * index`, as a pointer to that type."""
    return builder.inttoptr(builder.add(address, builder.mul(stride, index)), to.as_pointer())


def ints(values: list[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(INT, len(values)), values)
