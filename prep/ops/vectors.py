"""Pieces of LLVM code that the vector intrinsics share."""

from typing import Any

from llvmlite import ir

BYTE, INT = ir.IntType(8), ir.IntType(32)


def pointer_at(builder: Any, address: Any, stride: Any, index: Any, to: Any) -> Any:
    """`address + stride * index`, as a pointer to that type."""
    return builder.inttoptr(builder.add(address, builder.mul(stride, index)), to.as_pointer())


def ints(values: list[int]) -> Any:
    return ir.Constant(ir.VectorType(INT, len(values)), values)
